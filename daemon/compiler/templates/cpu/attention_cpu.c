// Attention on a CPU, with a query in each lane of two vectors.
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/test_problems.h"

static bool matches(tensor attention, const struct compile_options *options) {
    (void)options;
    return type_widened(attention->type) == CLD_F32 && head_of(attention) <= WIDEST_HEAD;
}

static bool lies_in_f32(tensor x) { return memory_of(x, &(struct layout){0})->stored == CLD_F32; }

static void launch(struct writer *writer, const struct node *attention) {
    struct product_sizes sizes = sizes_of(attention);
    struct attention it = attention_of(attention);
    int64_t head = ROUND_UP(head_of(attention), 32);
    pass_attention(writer, attention, head, head);
    writer->uses_math = true;
    define_number(writer, "TILE", writer->planner->target->vector_bytes >= 64 ? 8 : 6);
    define_number(writer, "STAGED", it.pages || !lies_in_f32(it.keys) || !lies_in_f32(it.values));
    launch_items(writer, sizes.batches * CEIL_DIV(sizes.rows, 2 * writer->lanes));
}

const struct kernel_template attention_cpu_template = {
    .name = "attention cpu",
    .file = "cpu/attention_cpu.cl",
    .needs = {CPU_ONLY},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F32}},
};
