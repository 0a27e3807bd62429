// Attention of few queries, as in generating a token, on any GPU.
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/test_problems.h"

enum { GROUP_SIZE = 128 };

static bool matches(tensor attention, const struct compile_options *options) {
    (void)options;
    return type_widened(attention->type) == CLD_F32 && has_few_queries(attention) &&
           head_of(attention) <= WIDEST_HEAD;
}

static int power_of_2_from(int least, int64_t wanted) {
    while (least < wanted) least *= 2;
    return least;
}

// Few matrices leave compute units idle, and then larger work-groups wait for memory less often.
// Their sums for more than four queries would not fit local memory.
static int group_size_for(const struct node *attention, int height, const struct target *target) {
    bool is_larger = height <= 4 && 2 * sizes_of(attention).batches <= target->compute_units &&
                     target->max_group_size >= 2 * GROUP_SIZE;
    return is_larger ? 2 * GROUP_SIZE : GROUP_SIZE;
}

static void launch(struct writer *writer, const struct node *attention) {
    int head = power_of_2_from(32, head_of(attention));
    pass_attention(writer, attention, ROUND_UP(features_of(attention), 32), head);
    define_number(writer, "ALIGNED", has_aligned_rows(attention, 4));
    int height = power_of_2_from(1, sizes_of(attention).rows);
    define_number(writer, "KEY_LOADS", height == 1 ? 16 : 8);
    define_number(writer, "VALUE_LOADS", height == 1 ? 16 : 4);
    launch_bands(
        writer, attention,
        (struct bands){height, group_size_for(attention, height, writer->planner->target), head});
}

const struct kernel_template attention_vector_template = {
    .name = "attention vector",
    .file = "gpu/attention_vector.cl",
    .needs = {GPU_ONLY, .group_size = GROUP_SIZE},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {paged_attention_problem, CLD_F32}},
};
