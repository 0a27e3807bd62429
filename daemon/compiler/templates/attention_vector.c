// Fused attention for few queries, as in generating a token, on any GPU.
#include "daemon/compiler/templates/few_rows.h"
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"

static bool has_aligned_rows(tensor x) { return is_aligned(x, COLUMN_AXIS, 4); }

static bool matches(tensor product, const struct compile_options *options) {
    struct attention found;
    return has_few_rows(product, options) && type_widened(product->type) == CLD_F32 &&
           is_fusable_attention(product, &found) && has_aligned_rows(found.queries) &&
           has_aligned_rows(found.keys) && has_aligned_rows(product->operands[VALUES]);
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    take_attention_operands(product);
}

static void launch(struct writer *writer, const struct node *product) {
    define_number(writer, "ITEMS", FEW_ROWS_GROUP_SIZE);
    int head = pass_attention(writer, product);
    launch_tiles(writer, sizes_of(product), 1, head, FEW_ROWS_GROUP_SIZE);
}

const struct kernel_template attention_vector_template = {
    .name = "attention vector",
    .file = "gpu/attention_vector.cl",
    .needs = {GPU_ONLY, .group_size = FEW_ROWS_GROUP_SIZE},
    .matches = matches,
    .fuses_attention = true,
    .deepest = 1 << 17,
    .scalar_epilogue = true,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {one_query_problem, CLD_F32}},
};
