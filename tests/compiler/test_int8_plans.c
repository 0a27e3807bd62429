// The launches that quantised layers get on GPUs.
#include "daemon/compiler/compile.h"
#include "daemon/compiler/onnx/operators/contrib_quantized.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

enum { WIDTH = 384 };

static struct graph graph;
static struct plan plan;

static int clean_up(void **state) {
    (void)state;
    graph_deinit(&graph);
    plan_deinit(&plan);
    graph = (struct graph){0};
    plan = (struct plan){0};
    return 0;
}

// The kinds of launch of two dynamically quantised layers.
static const char *launches_for(const struct target *target, int64_t rows) {
    static const int8_t bytes[WIDTH * WIDTH];
    static const struct digest digest;
    tensor x = graph_input(&graph, 0, CLD_F32, SHAPE(rows, WIDTH));
    for (size_t i = 0; i < 2; i++) {
        tensor codes = graph_weight(&graph, i, CLD_I8, SHAPE(WIDTH, WIDTH), bytes, &digest);
        x = matmul(rounded_dynamically(x), dequantized(codes, like(x, 0.01), NULL));
    }
    x = unary(COPY, x);
    x->is_result = true;
    assert_true(
        plan_init(&plan, &graph, &(node_list){&x, 1}, &(struct compile_options){target}, NULL));
    assert_true(plan.constant_bytes < 2 * (sizeof bytes + 16 * (size_t)WIDTH));
    const char *kinds = "";
    for (size_t i = 0; i < plan.launches.count; i++)
        kinds =
            arena_format(&plan.arena, "%s%s%s", kinds, i ? ", " : "", plan.launches.items[i].kind);
    return kinds;
}

// The first two launches clear the ranges, and find that of the input.
TEST(a_small_layer_is_one_launch) {
    assert_string_equal(launches_for(&ampere, 128), "map, map, int8 skinny, int8 skinny");
}

TEST(hopper_holds_a_layers_whole_depth) {
    assert_string_equal(launches_for(&hopper, 1024), "map, map, int8 dynamic, int8 dynamic");
}

TEST(a_large_layer_has_one_more_for_its_codes) {
    assert_string_equal(launches_for(&hopper, 1 << 16),
                        "map, map, map, int8 wgmma, map, int8 wgmma");
}

int main(void) { return run_tests_between(NULL, clean_up); }
