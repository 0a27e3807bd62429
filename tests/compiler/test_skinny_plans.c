// How products of few rows are divided among the compute units of NVIDIA's GPUs.
#include "daemon/compiler/compile.h"
#include "daemon/compiler/ir/builder.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

static bool has_counters(const struct plan *plan) {
    bool has = false;
    for (size_t i = 0; i < plan->buffers.count; i++) has |= plan->buffers.items[i].stream_stride;
    return has;
}

// A slice may cut a launch that has more work-groups than the device has units. Another job could
// then meet its counters half way.
static void check_division(const struct target *target, int64_t rows, int64_t columns,
                           int64_t depth) {
    struct graph graph = {0};
    struct plan plan;
    tensor y = matmul(graph_input(&graph, 0, CLD_F16, SHAPE(rows, depth)),
                      transpose(graph_input(&graph, 1, CLD_F16, SHAPE(columns, depth))));
    y = unary(COPY, y);
    y->is_result = true;
    assert_true(
        plan_init(&plan, &graph, &(node_list){&y, 1}, &(struct compile_options){target}, NULL));
    assert_int_equal(plan.launches.count, 1);
    assert_string_equal(plan.launches.items->kind, "matmul skinny");
    assert_in_range(plan.launches.items->groups, target->compute_units / 2,
                    has_counters(&plan) ? target->compute_units : columns);
    plan_deinit(&plan);
    graph_deinit(&graph);
}

TEST(a_decoders_products_fill_the_device_in_one_launch) {
    static const int64_t rows[] = {1, 8, 13, 32};
    static const int64_t shapes[][2] = {{2048, 2048},  {3072, 2048},  {16384, 2048}, {2048, 8192},
                                        {37888, 3584}, {3584, 18944}, {262144, 1152}};
    struct target laptop = ampere;
    laptop.compute_units = 24;
    const struct target *targets[] = {&hopper, &ampere, &laptop};
    for (size_t n = 0; n < LENGTH(targets); n++)
        for (size_t i = 0; i < LENGTH(rows); i++)
            for (size_t j = 0; j < LENGTH(shapes); j++)
                check_division(targets[n], rows[i], shapes[j][0], shapes[j][1]);
}

int main(void) { return run_tests_between(NULL, NULL); }
