// Attention of few queries on a CPU, as in generating a token, with vectors along the features.
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/test_problems.h"

static bool matches(tensor attention, const struct compile_options *options) {
    int64_t features = features_of(attention);
    return type_widened(attention->type) == CLD_F32 && has_few_queries(attention) &&
           has_aligned_rows(attention, 1) && features <= WIDEST_HEAD &&
           features == sizes_of(attention).columns &&
           features % lanes_for(options->target, CLD_F32) == 0;
}

static void launch(struct writer *writer, const struct node *attention) {
    struct product_sizes sizes = sizes_of(attention);
    pass_attention(writer, attention, sizes.columns, sizes.columns);
    writer->uses_math = true;
    launch_items(writer, sizes.batches * sizes.rows);
}

const struct kernel_template attention_cpu_vector_template = {
    .name = "attention cpu vector",
    .file = "cpu/attention_cpu_vector.cl",
    .needs = {CPU_ONLY},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {paged_attention_problem, CLD_F32}},
};
