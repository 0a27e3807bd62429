// Attention in f32 on tensor cores, with each factor split into two parts of TF32.
#include "daemon/compiler/templates/flash_attention.h"
#include "daemon/compiler/templates/test_problems.h"

static bool matches(tensor attention, const struct compile_options *options) {
    return attends_in_f32(attention, options) && head_of(attention) <= 128;
}

// Two stages must fit 48 KiB of local memory.
static void launch(struct writer *writer, const struct node *attention) {
    int head = (int)ROUND_UP(sizes_of(attention).columns, 16);
    launch_flash_attention(writer, attention,
                           (struct flash_tile){4, head_of(attention) <= 80 ? 32 : 16, 2, head});
}

const struct kernel_template attention_tf32_template = {
    .name = "attention tf32",
    .file = "nvidia/attention_tf32.cl",
    .needs = {GPU_ONLY, FLASH_FEATURES},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .arrange = align_bias,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F32}},
};
