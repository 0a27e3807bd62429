// The gradient of any views, against adding each element to where it came from. The tensors are so
// small that the builder computes the result on the host.
#include "daemon/compiler/transforms/gradient.h"
#include "daemon/compiler/transforms/gradient_rules.h"
#include "tests/support/check.h"

enum { TRIALS = 20000, MOST_ELEMENTS = 24, MOST_VIEWS = 4 };

static unsigned short seed[3] = {4, 5, 6};
static int checked;

static int64_t between(int64_t low, int64_t high) { return low + nrand48(seed) % (high - low + 1); }

static struct layout some_layout(int64_t count) {
    for (;;) {
        struct layout layout = {{(int)between(0, 3)}, .offset = between(0, count - 1)};
        for (int i = 0; i < layout.shape.rank; i++) {
            layout.shape.dims[i] = between(1, 3);
            layout.strides[i] = between(0, 1) ? 1 : between(-8, 8);
        }
        if (layout_fits(&layout, count)) return layout;
    }
}

static struct view_gradient some_view(struct graph *graph, int64_t count, double *expected) {
    struct layout layout = some_layout(count);
    double values[MAX_FOLDED];
    for (int64_t n = 0; n < shape_count(&layout.shape); n++) {
        int64_t at = layout.offset, rest = n;
        for (int i = layout.shape.rank - 1; i >= 0; rest /= layout.shape.dims[i--])
            at += rest % layout.shape.dims[i] * layout.strides[i];
        values[n] = (double)between(1, 1000);
        expected[at] += values[n];
    }
    return (struct view_gradient){literal(graph, CLD_F64, layout.shape, values), layout};
}

static void try_once(void *graph) {
    int64_t count = between(1, MOST_ELEMENTS), view_count = between(1, MOST_VIEWS);
    double expected[MOST_ELEMENTS] = {0};
    struct view_gradient views[MOST_VIEWS];
    for (int64_t i = 0; i < view_count; i++) views[i] = some_view(graph, count, expected);
    tensor sum = sum_view_gradients(views, view_count, SHAPE(count));
    assert_int_equal(count_of(sum), count);
    if (!sum->known) return;
    for (int64_t i = 0; i < count; i++) assert_int_equal(sum->known[i].real, expected[i]);
    checked++;
}

TEST(each_element_returns_to_its_place) {
    for (int trial = 0; trial < TRIALS; trial++) {
        struct graph graph = {0};
        graph_attempt(&graph, try_once, &graph);
        assert_string_equal(graph.error.message, "");
        graph_deinit(&graph);
    }
    assert_true(checked > TRIALS * 9 / 10);
}

static void take_steps(void *graph) {
    enum { STEPS = 500 };
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(STEPS, 8, 16)), y = pick(x, 0, 0);
    for (int step = 1; step < STEPS; step++) y = multiply(y, pick(x, 0, step));
    node_list order = graph_order(graph, &(node_list){gradients_of(y, &x, 1), 1});
    int whole = 0;
    for (size_t n = 0; n < order.count; n++) whole += count_of(order.items[n]) == count_of(x);
    assert_in_range(whole, 1, 4);
}

TEST(the_steps_of_a_sequence_are_not_each_padded_to_its_length) {
    struct graph graph = {0};
    assert_true(graph_attempt(&graph, take_steps, &graph));
    graph_deinit(&graph);
}

// Three pixels of 64 channels in each window, which then look like 192 taps.
static void slide_windows(void *graph) {
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(113, 64));
    tensor y = square(windows(x, 0, 56, 2, 3, 1));
    node_list order = graph_order(graph, &(node_list){gradients_of(y, &x, 1), 1});
    for (size_t n = 0; n < order.count; n++)
        assert_in_range(count_of(order.items[n]), 0, 2 * count_of(x));
}

TEST(a_pixel_tries_only_the_windows_that_can_reach_it) {
    struct graph graph = {0};
    assert_true(graph_attempt(&graph, slide_windows, &graph));
    graph_deinit(&graph);
}

int main(void) { return run_tests_between(NULL, NULL); }
