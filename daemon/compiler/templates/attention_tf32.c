// Attention in f32 on tensor cores, with each factor split into two parts of TF32.
#include "daemon/compiler/templates/flash_attention.h"
#include "daemon/compiler/templates/test_problems.h"

// Under a precision of f16, a later pass may yet narrow the operands in memory.
static bool matches(tensor attention, const struct compile_options *options) {
    enum { WIDEST = 128 };
    struct attention it = attention_of(attention);
    return !suits_tensor_cores(attention, options) && attention->type == CLD_F32 &&
           it.keys->type == CLD_F32 && it.values->type == CLD_F32 && head_of(attention) <= WIDEST &&
           has_aligned_rows(attention, 4);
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
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F32}},
};
