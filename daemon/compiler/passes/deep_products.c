#include "daemon/compiler/passes/deep_products.h"

#include "daemon/compiler/ir/builder.h"

// Short parts keep the most digits, but their sums should take less memory than the operands do.
int64_t shallow_depth(struct product_sizes sizes, int64_t deepest) {
    enum { SHORTEST = 512 };
    double rows = (double)sizes.rows, columns = (double)sizes.columns;
    int64_t ample = ROUND_UP((int64_t)(4 * rows * columns / (rows + columns)), SHORTEST);
    return MIN(ample, deepest);
}

// The sums of a part keep all their digits.
static tensor partial_product(tensor a, tensor b, struct shape shape,
                              const struct sliding_window *window) {
    struct node draft = {.primitive = MATMUL,
                         a->type,
                         .shape = shape,
                         OPERANDS(a, b),
                         .matmul = {size_of(b, ROW_AXIS), window}};
    tensor part = graph_add(a->graph, &draft);
    part->stored = type_widened(part->type);
    return widen(part);
}

// `count` parts from `start` on, as the last of the batch axes.
static tensor parts_of(tensor x, int axis, int64_t start, int64_t count, int64_t span) {
    x = split_axis(slice(x, axis, start, count * span, 1), axis, span);
    return merge_axes(move_axis(x, axis, BATCH_AXES), 0, 2);
}

static tensor sum_parts(tensor product, int64_t start, int64_t count, int64_t span) {
    tensor a = parts_of(product->operands[0], COLUMN_AXIS, start, count, span);
    tensor b = parts_of(product->operands[1], ROW_AXIS, start, count, span);
    struct shape shape = a->shape;
    shape.dims[COLUMN_AXIS] = size_of(b, COLUMN_AXIS);
    return reduce(ADD, partial_product(a, b, shape, NULL), AXIS(BATCH_AXES - 1));
}

static tensor sum_plain(tensor product, int64_t span) {
    tensor a = product->operands[0], b = product->operands[1];
    // A product's kernel would pad the one column to a whole tile.
    if (size_of(b, COLUMN_AXIS) == 1)
        return reduce(ADD, multiply(widen(a), transpose(widen(b))), AXIS(COLUMN_AXIS));
    int64_t count = product->matmul.depth / span, rest = product->matmul.depth % span;
    tensor sums = sum_parts(product, 0, count, span);
    return rest ? add(sums, sum_parts(product, count * span, 1, rest)) : sums;
}

// Convolutions

// Filters are [b0,b1,b2, kernel y, kernel x, channels, columns] here.
enum { KERNEL_Y = BATCH_AXES, KERNEL_X, TAP_CHANNELS };

struct taps {
    tensor image, filters;
    struct sliding_window window;
};

static struct taps some_taps(struct taps taps, int axis, int64_t start, int64_t count) {
    taps.filters = slice(taps.filters, axis, start, count, 1);
    if (axis == TAP_CHANNELS) {
        taps.image = slice(taps.image, COLUMN_AXIS, start, count, 1);
    } else {
        taps.window.kernel[axis - KERNEL_Y] = count;
        taps.window.before[axis - KERNEL_Y] -= start * taps.window.dilations[axis - KERNEL_Y];
    }
    return taps;
}

// Halves the outermost axis, which leaves the runs of channels whole for longest.
static tensor sum_taps(tensor product, struct taps taps, int64_t span) {
    if (shape_count_over(&taps.filters->shape, AXES(KERNEL_Y, TAP_CHANNELS + 1)) <= span)
        return partial_product(
            taps.image, merge_axes(taps.filters, KERNEL_Y, TAP_CHANNELS + 1), product->shape,
            arena_duplicate(&product->graph->arena, &taps.window, sizeof taps.window));
    int axis = KERNEL_Y;
    while (size_of(taps.filters, axis) == 1) axis++;
    int64_t size = size_of(taps.filters, axis), half = size / 2;
    tensor first = sum_taps(product, some_taps(taps, axis, 0, half), span);
    return add(first, sum_taps(product, some_taps(taps, axis, half, size - half), span));
}

// Each part is a launch of its own, so the deepest convolutions get longer parts.
static tensor sum_windows(tensor product, int64_t span, int64_t deepest) {
    enum { AMPLE_PARTS = 1024 };
    const struct sliding_window *window = product->matmul.window;
    int64_t depth = product->matmul.depth;
    tensor filters = split_axis(product->operands[1], ROW_AXIS, depth / window->kernel[0]);
    filters = split_axis(filters, KERNEL_X, depth / window->kernel[0] / window->kernel[1]);
    return sum_taps(product, (struct taps){product->operands[0], filters, *window},
                    MIN(MAX(4 * span, depth / AMPLE_PARTS), deepest));
}

void split_deep_product(tensor product, int64_t deepest) {
    int64_t span = shallow_depth(sizes_of(product), deepest);
    tensor sums =
        product->matmul.window ? sum_windows(product, span, deepest) : sum_plain(product, span);
    replace_node(product, cast(sums, product->type));
}
