// Fused attention on a CPU, with a query in each lane of two vectors.
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"

static bool matches(tensor product, const struct compile_options *options) {
    (void)options;
    return type_widened(product->type) == CLD_F32 &&
           is_fusable_attention(product, &(struct attention){0});
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    take_attention_operands(product);
    widen_beforehand(product, VALUES);
    widen_beforehand(product, KEYS);
}

static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    pass_attention(writer, product);
    writer->uses_math = true;
    define_number(writer, "TILE", writer->planner->target->vector_bytes >= 64 ? 8 : 6);
    launch_items(writer, sizes.batches * CEIL_DIV(sizes.rows, 2 * writer->lanes));
}

const struct kernel_template attention_cpu_template = {
    .name = "attention cpu",
    .file = "cpu/attention_cpu.cl",
    .needs = {CPU_ONLY},
    .matches = matches,
    .fuses_attention = true,
    .deepest = 1 << 16,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F32}},
};
