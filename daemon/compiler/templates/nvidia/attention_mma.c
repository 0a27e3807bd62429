// Attention in 16 bits on tensor cores, by mma.sync.
#include "daemon/compiler/templates/flash_attention.h"
#include "daemon/compiler/templates/test_problems.h"

// Two stages, and the sums, must each fit 48 KiB of local memory.
static void launch(struct writer *writer, const struct node *attention) {
    int64_t widest = head_of(attention);
    int head = (int)ROUND_UP(sizes_of(attention).columns, 16);
    int block = widest <= 80 ? 64 : widest <= 160 ? 32 : 16;
    define_operand_type(writer, attention);
    launch_flash_attention(writer, attention,
                           (struct flash_tile){head <= 160 ? 4 : 2, block, 2, head});
}

const struct kernel_template attention_mma_template = {
    .name = "attention mma",
    .file = "nvidia/attention_mma.cl",
    .needs = {GPU_ONLY, FLASH_FEATURES},
    .matches = attends_in_16_bits,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .on_tensor_cores = true,
    .arrange = arrange_in_16_bits,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F16}},
};
