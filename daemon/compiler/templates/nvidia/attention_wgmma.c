// Attention in 16 bits on tensor cores, by the warpgroup instruction wgmma.
#include "daemon/compiler/templates/flash_attention.h"
#include "daemon/compiler/templates/test_problems.h"

static void launch(struct writer *writer, const struct node *attention) {
    struct flash_tile tile = {4, 64, 2, (int)ROUND_UP(sizes_of(attention).columns, 64)};
    if (sizes_of(attention).columns <= 32) tile.head = 32;
    if (head_of(attention) > 192) tile.block = 32;
    define_operand_type(writer, attention);
    launch_flash_attention(writer, attention, tile);
}

const struct kernel_template attention_wgmma_template = {
    .name = "attention wgmma",
    .file = "nvidia/attention_wgmma.cl",
    .needs = {GPU_ONLY, FLASH_FEATURES | FEATURE_WGMMA},
    .matches = attends_in_16_bits,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .on_tensor_cores = true,
    .arrange = arrange_in_16_bits,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F16}},
};
