// Fused attention in 16 bits on tensor cores, by mma.sync.
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"

enum { QUERIES_PER_GROUP = 64, GROUP_SIZE = 128 };

static bool matches(tensor product, const struct compile_options *options) {
    return suits_tensor_cores(product, options) &&
           is_fusable_attention(product, &(struct attention){0});
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    take_attention_operands(product);
    for (int i = QUERIES; i <= KEYS; i++)
        product->operands[i] = in_aligned_rows(product, product->operands[i]);
}

static void launch(struct writer *writer, const struct node *product) {
    define_operand_type(writer, product);
    int head = pass_attention(writer, product);
    launch_tiles(writer, sizes_of(product), QUERIES_PER_GROUP, head, GROUP_SIZE);
}

const struct kernel_template attention_mma_template = {
    .name = "attention mma",
    .file = "nvidia/attention_mma.cl",
    .needs = {GPU_ONLY, FEATURE_SUBGROUP_SHUFFLE | TENSOR_CORE_FEATURES},
    .matches = matches,
    .fuses_attention = true,
    .deepest = 1 << 17,
    .on_tensor_cores = true,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F16}},
};
