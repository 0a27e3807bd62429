// Attention in f32 by wgmma, with each factor split into three parts of bf16.
#include "daemon/compiler/templates/flash_attention.h"
#include "daemon/compiler/templates/test_problems.h"

// The parts of wider queries would not fit the registers.
static bool matches(tensor attention, const struct compile_options *options) {
    return attends_in_f32(attention, options) && head_of(attention) <= 64;
}

static void launch(struct writer *writer, const struct node *attention) {
    define(writer, "OPERAND", "\"bf16\"");
    launch_flash_attention(writer, attention,
                           (struct flash_tile){4, 64, 1, (int)ROUND_UP(head_of(attention), 32)});
}

const struct kernel_template attention_split_template = {
    .name = "attention split",
    .file = "nvidia/attention_split.cl",
    .needs = {GPU_ONLY, FLASH_FEATURES | FEATURE_WGMMA},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .arrange = align_bias,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F32}},
};
