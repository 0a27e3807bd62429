#include "daemon/compiler/templates/test_problems.h"

#include "daemon/compiler/codegen/recurrence_launch.h"
#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"

enum { ROWS = 200, DEPTH = 1096, COLUMNS = 64, NARROW_COLUMNS = 56, KEY_COUNT = 136 };
enum { MANY_KEYS = 328 }; // Enough for a GPU to take them in parts.
enum { CHANNEL_COUNT = 24, BROAD_COLUMNS = 264 };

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

tensor product_problem(struct graph *graph, cld_type type) {
    tensor x = new_input(graph, type, SHAPE(ROWS, KEY_COUNT));
    return widen(matmul(x, new_input(graph, type, SHAPE(KEY_COUNT, NARROW_COLUMNS))));
}

tensor transposed_problem(struct graph *graph, cld_type type) {
    tensor x = new_input(graph, type, SHAPE(ROWS, DEPTH));
    return widen(matmul(x, transpose(new_input(graph, type, SHAPE(NARROW_COLUMNS, DEPTH)))));
}

tensor broad_problem(struct graph *graph, cld_type type) {
    enum { SHALLOW = 520 };
    tensor x = new_input(graph, type, SHAPE(ROWS, SHALLOW));
    return widen(matmul(x, transpose(new_input(graph, type, SHAPE(BROAD_COLUMNS, SHALLOW)))));
}

tensor int8_problem(struct graph *graph, cld_type type) {
    enum { ALIGNED_DEPTH = 1104 };
    tensor x = cast(new_input(graph, CLD_U8, SHAPE(ROWS, ALIGNED_DEPTH)), CLD_F32);
    tensor weights = cast(new_input(graph, type, SHAPE(NARROW_COLUMNS, ALIGNED_DEPTH)), CLD_F32);
    return matmul(x, transpose(weights));
}

tensor prologue_problem(struct graph *graph, cld_type type) {
    tensor x = new_input(graph, CLD_F32, SHAPE(1, DEPTH));
    tensor row = cast(multiply(x, reduce(MAXIMUM, x, AXIS(1))), type);
    return widen(matmul(row, transpose(new_input(graph, type, SHAPE(NARROW_COLUMNS, DEPTH)))));
}

tensor one_row_problem(struct graph *graph, cld_type type) {
    tensor plain = times_both_ways(new_input(graph, type, SHAPE(1, DEPTH)));
    return CONCAT_OF(1, plain, prologue_problem(graph, type));
}

// Inputs of i8 are the codes of a quantised model. Other inputs are the numbers themselves.
static tensor new_numbers(struct graph *graph, cld_type type, struct shape shape, int zero_point) {
    tensor x = new_input(graph, type, shape);
    if (type != CLD_I8) return x;
    x = cast(x, CLD_F32);
    return subtract(x, like(x, zero_point));
}

static tensor convolve_images(struct graph *graph, cld_type type, int64_t images, int64_t channels,
                              int64_t filter_count, int64_t groups) {
    enum { SIDE = 9 };
    static const struct geometry geometry = {.rank = 2,
                                             .kernel = {3, 3},
                                             .strides = {1, 1},
                                             .dilations = {1, 1},
                                             .before = {1, 1},
                                             .positions = {SIDE, SIDE}};
    tensor image = new_numbers(graph, type, SHAPE(images, SIDE, SIDE, channels), -3);
    tensor filters = new_numbers(graph, type, SHAPE(filter_count, 3, 3, channels / groups), 0);
    return widen(
        channels_last(convolve(channels_first(image), channels_first(filters), &geometry, groups)));
}

tensor convolution_problem(struct graph *graph, cld_type type) {
    return convolve_images(graph, type, 2, CHANNEL_COUNT, NARROW_COLUMNS, 1);
}

tensor broad_convolution_problem(struct graph *graph, cld_type type) {
    return convolve_images(graph, type, 3, CHANNEL_COUNT, BROAD_COLUMNS, 1);
}

tensor wide_convolution_problem(struct graph *graph, cld_type type) {
    return convolve_images(graph, type, 2, 32, NARROW_COLUMNS, 1);
}

tensor depthwise_problem(struct graph *graph, cld_type type) {
    return convolve_images(graph, type, 2, CHANNEL_COUNT, CHANNEL_COUNT, CHANNEL_COUNT);
}

tensor narrow_groups_problem(struct graph *graph, cld_type type) {
    return convolve_images(graph, type, 2, CHANNEL_COUNT, CHANNEL_COUNT, CHANNEL_COUNT / 4);
}

// Each query sees a window of the keys. The scale is large enough for the weights of small
// inputs to differ clearly.
static struct attention sliding_attention(struct graph *graph, cld_type type, int64_t rows) {
    int64_t ranges[ROWS];
    for (int64_t i = 0; i < rows; i++) ranges[i] = key_range(i, MANY_KEYS - rows + i);
    return (struct attention){.queries = new_input(graph, type, SHAPE(1, 1, 1, rows, COLUMNS)),
                              .ranges = literal(graph, CLD_I64, SHAPE(rows, 1), ranges),
                              .scale = 8};
}

tensor attention_problem(struct graph *graph, cld_type type) {
    struct attention attention = sliding_attention(graph, type, 72);
    attention.keys = new_input(graph, type, SHAPE(1, 1, 1, MANY_KEYS, COLUMNS));
    attention.values = new_input(graph, type, SHAPE(1, 1, 1, MANY_KEYS, NARROW_COLUMNS));
    return widen(attend(attention));
}

tensor paged_attention_problem(struct graph *graph, cld_type type) {
    enum { PAGE = 8, PAGES = MANY_KEYS / PAGE };
    int32_t pages[PAGES];
    for (int i = 0; i < PAGES; i++) pages[i] = 7 * i % PAGES;
    struct attention attention = sliding_attention(graph, type, 3);
    attention.keys = new_input(graph, type, SHAPE(PAGES, 1, 1, PAGE, COLUMNS));
    attention.values = new_input(graph, type, SHAPE(PAGES, 1, 1, PAGE, COLUMNS));
    attention.pages = literal(graph, CLD_I32, SHAPE(1, PAGES), pages);
    return widen(attend(attention));
}

tensor reduction_problem(struct graph *graph, cld_type type) {
    tensor wide = widen(new_input(graph, type, SHAPE(ROWS, DEPTH / 2 + 4)));
    tensor narrow = widen(new_input(graph, type, SHAPE(ROWS, NARROW_COLUMNS)));
    return CONCAT_OF(1, reduce(ADD, wide, AXIS(1)), reduce(ADD, narrow, AXIS(1)));
}

tensor padding_problem(struct graph *graph, cld_type type) {
    tensor x = widen(new_input(graph, type, SHAPE(COLUMNS, NARROW_COLUMNS)));
    return pad(x, (int64_t[]){1, 2}, (int64_t[]){3, 1}, like(x, 0));
}

// The sequences are short, since a long one would amplify its rounding errors. Their states must
// still pass through the other steps.
tensor recurrence_problem(struct graph *graph, struct recurrence_form form) {
    enum { SEQUENCES = 5 };
    static const int64_t lengths[SEQUENCES] = {4, 2, 4, 3, 4};
    int64_t steps = most_steps_of_round(form) + 2, directions = form.reversed ? 1 : 2;
    int64_t gates = gates_of(form.cell), size = form.size;
    const struct shape shapes[] = {[RECURRENCE_INPUTS] =
                                       SHAPE(steps, directions, SEQUENCES, gates * size),
                                   [RECURRENCE_WEIGHTS] = SHAPE(directions, gates, size, size),
                                   [RECURRENCE_BIAS] = SHAPE(directions, gates * size),
                                   [RECURRENCE_HIDDEN] = SHAPE(directions, SEQUENCES, size),
                                   [RECURRENCE_CELL] = SHAPE(directions, SEQUENCES, size)};
    tensor operands[RECURRENCE_OPERANDS];
    for (size_t i = 0; i < LENGTH(shapes); i++) operands[i] = new_input(graph, CLD_F32, shapes[i]);
    operands[RECURRENCE_LENGTHS] = literal(graph, CLD_I64, SHAPE(SEQUENCES), lengths);
    return under_reshapes(recurrence(form.cell, form.reversed, operands));
}
