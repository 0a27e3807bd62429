// Attention of many queries on any GPU, in local-memory tiles, in OpenCL C 1.2.
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/test_problems.h"

enum { GROUP_SIZE = 128, LONGEST_SPAN = 4096 };

static bool matches(tensor attention, const struct compile_options *options) {
    (void)options;
    return type_widened(attention->type) == CLD_F32 && head_of(attention) <= WIDEST_HEAD;
}

// The sums of wider heads take more registers and local memory, so their bands are lower.
static void launch(struct writer *writer, const struct node *attention) {
    int head = (int)ROUND_UP(sizes_of(attention).columns, 32);
    pass_attention(writer, attention, ROUND_UP(features_of(attention), 32), head);
    define_number(writer, "ALIGNED", has_aligned_rows(attention, 4));
    int height = head <= 64 ? 64 : head <= 128 ? 32 : 24;
    bool saves_registers = writer->planner->target->has_few_registers;
    if (saves_registers) height = MIN(height / 16 * 8, 24);
    if (saves_registers) define(writer, "SOFTMAX_LOOP", "_Pragma(\"unroll 1\") for");
    launch_bands(writer, attention, (struct bands){height, GROUP_SIZE, head, LONGEST_SPAN});
}

const struct kernel_template attention_tiled_template = {
    .name = "attention tiled",
    .file = "gpu/attention_tiled.cl",
    .needs = {GPU_ONLY, .group_size = GROUP_SIZE},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {attention_problem, CLD_F32}},
};
