#include "daemon/compiler/templates/test_problems.h"

#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"

enum { ROWS = 200, DEPTH = 1096, COLUMNS = 64, NARROW_COLUMNS = 56, KEY_COUNT = 136 };

// A node's id is an index that no other input has, so several problems can share a graph.
static tensor new_input(struct graph *graph, cld_type type, struct shape shape) {
    return graph_input(graph, graph->node_count, type, shape);
}

// x times a matrix that lies as [depth, columns], beside x times one that lies as [columns, depth].
static tensor times_both_ways(tensor x) {
    tensor along = new_input(x->graph, x->type, SHAPE(DEPTH, COLUMNS));
    tensor across = new_input(x->graph, x->type, SHAPE(COLUMNS, DEPTH));
    return CONCAT_OF(1, widen(matmul(x, along)), widen(matmul(x, transpose(across))));
}

tensor products_problem(struct graph *graph, cld_type type) {
    tensor x = new_input(graph, type, SHAPE(ROWS, DEPTH));
    tensor left = transpose(slice(x, 1, NARROW_COLUMNS, ROWS, 1));
    return CONCAT_OF(1, times_both_ways(x), widen(matmul(left, slice(x, 1, 0, NARROW_COLUMNS, 1))));
}

tensor one_row_problem(struct graph *graph, cld_type type) {
    return times_both_ways(new_input(graph, type, SHAPE(1, DEPTH)));
}

tensor depthwise_problem(struct graph *graph, cld_type type) {
    enum { SIDE = 9, CHANNEL_COUNT = 20 };
    static const struct geometry geometry = {.rank = 2,
                                             .kernel = {3, 3},
                                             .strides = {1, 1},
                                             .dilations = {1, 1},
                                             .before = {1, 1},
                                             .positions = {SIDE, SIDE}};
    tensor image = new_input(graph, type, SHAPE(2, SIDE, SIDE, CHANNEL_COUNT));
    tensor filters = new_input(graph, type, SHAPE(CHANNEL_COUNT, 1, 3, 3));
    return widen(convolve(channels_first(image), filters, &geometry, CHANNEL_COUNT));
}

static tensor softmax_of_rows(tensor scores) {
    tensor wide = widen(scores);
    tensor weights = unary(EXP, subtract(wide, reduce(MAXIMUM, wide, AXIS(1))));
    tensor result = cast(divide(weights, reduce(ADD, weights, AXIS(1))), scores->type);
    result->softmax.scores = scores;
    return result;
}

// The scale is large enough for the weights of small inputs to differ clearly.
static tensor attend(struct graph *graph, cld_type type, int64_t query_count) {
    tensor queries = new_input(graph, type, SHAPE(query_count, COLUMNS));
    tensor keys = new_input(graph, type, SHAPE(KEY_COUNT, COLUMNS));
    tensor values = new_input(graph, type, SHAPE(KEY_COUNT, NARROW_COLUMNS));
    return widen(matmul(softmax_of_rows(times(matmul(queries, transpose(keys)), 2)), values));
}

tensor attention_problem(struct graph *graph, cld_type type) { return attend(graph, type, ROWS); }

tensor one_query_problem(struct graph *graph, cld_type type) { return attend(graph, type, 1); }

tensor reduction_problem(struct graph *graph, cld_type type) {
    return reduce(ADD, widen(new_input(graph, type, SHAPE(ROWS, DEPTH))), AXIS(1));
}
