// Cuts very deep products into shallow ones, whose results are then added up (split-K). One long
// chain of sums loses digits, and keeps a work-group on the device for longer than a slice.
#include "daemon/compiler/passes/product_walk.h"
#include "daemon/compiler/templates/tiling.h"

// A partial product is stored in the widened type, so that it keeps all its digits.
static tensor partial_product(tensor whole, tensor a, tensor b, struct shape shape,
                              const struct sliding_window *window) {
    struct node draft = {.primitive = MATMUL,
                         whole->type,
                         .shape = shape,
                         OPERANDS(a, b),
                         .matmul = {size_of(b, ROW_AXIS), window}};
    tensor part = graph_add(a->graph, &draft);
    part->stored = type_widened(part->type);
    return widen(part);
}

// Cuts `count` parts of `span` elements out of `axis`, from `start` on, and makes them the last
// batch axis.
static tensor parts_of(tensor x, int axis, int64_t start, int64_t count, int64_t span) {
    x = split_axis(slice(x, axis, start, count * span, 1), axis, span);
    return merge_axes(move_axis(x, axis, BATCH_AXES), 0, 2);
}

static tensor sum_parts(tensor product, int64_t start, int64_t count, int64_t span) {
    tensor a = parts_of(product->operands[0], COLUMN_AXIS, start, count, span);
    tensor b = parts_of(product->operands[1], ROW_AXIS, start, count, span);
    struct shape shape = a->shape;
    shape.dims[COLUMN_AXIS] = size_of(b, COLUMN_AXIS);
    return reduce(ADD, partial_product(product, a, b, shape, NULL), AXIS(BATCH_AXES - 1));
}

static tensor sum_plain(tensor product, int64_t span) {
    tensor a = product->operands[0], b = product->operands[1];
    // A product's kernel would pad the one column to a whole tile.
    cld_type type = type_widened(product->type);
    if (size_of(b, COLUMN_AXIS) == 1)
        return reduce(ADD, multiply(cast(a, type), transpose(cast(b, type))), AXIS(COLUMN_AXIS));
    int64_t count = product->matmul.depth / span, rest = product->matmul.depth % span;
    tensor sums = sum_parts(product, 0, count, span);
    return rest ? add(sums, sum_parts(product, count * span, 1, rest)) : sums;
}

// Convolutions

// Filters are [b0,b1,b2, kernel y, kernel x, channels, columns] here.
enum { KERNEL_Y = BATCH_AXES, KERNEL_X, TAP_CHANNELS };

// A convolution by some of the taps and channels of the filters.
struct filter_part {
    tensor image, filters;
    struct sliding_window window;
};

static struct filter_part narrowed_to(struct filter_part part, int axis, int64_t start,
                                      int64_t count) {
    part.filters = slice(part.filters, axis, start, count, 1);
    if (axis == TAP_CHANNELS) {
        part.image = slice(part.image, COLUMN_AXIS, start, count, 1);
    } else {
        part.window.kernel[axis - KERNEL_Y] = count;
        part.window.before[axis - KERNEL_Y] -= start * part.window.dilations[axis - KERNEL_Y];
    }
    return part;
}

// Halves the filters until a part is at most `span` deep. The outermost axis goes first, which
// leaves the runs of channels whole for longest.
static tensor sum_filter_parts(tensor product, struct filter_part part, int64_t span) {
    if (shape_count_over(&part.filters->shape, AXES(KERNEL_Y, TAP_CHANNELS + 1)) <= span)
        return partial_product(
            product, part.image, merge_axes(part.filters, KERNEL_Y, TAP_CHANNELS + 1),
            product->shape,
            arena_duplicate(&product->graph->arena, &part.window, sizeof part.window));
    int axis = KERNEL_Y;
    while (size_of(part.filters, axis) == 1) axis++;
    int64_t size = size_of(part.filters, axis), half = size / 2;
    tensor first = sum_filter_parts(product, narrowed_to(part, axis, 0, half), span);
    return add(first, sum_filter_parts(product, narrowed_to(part, axis, half, size - half), span));
}

// Each part is a launch of its own, so the deepest convolutions get longer parts.
static tensor sum_windows(tensor product, int64_t span, int64_t deepest) {
    enum { AMPLE_PARTS = 1024 };
    const struct sliding_window *window = product->matmul.window;
    int64_t depth = product->matmul.depth;
    tensor filters = split_axis(product->operands[1], ROW_AXIS, depth / window->kernel[0]);
    filters = split_axis(filters, KERNEL_X, depth / window->kernel[0] / window->kernel[1]);
    return sum_filter_parts(product, (struct filter_part){product->operands[0], filters, *window},
                            MIN(MAX(4 * span, depth / AMPLE_PARTS), deepest));
}

// A template with a tiling takes the depth of a single product in parts by itself.
static bool split_if_too_deep(tensor product, const struct compile_options *options) {
    const struct kernel_template *kernel = find_template(product, options);
    if (product->matmul.depth <= kernel->deepest || (kernel->tiling && can_run_in_parts(product)))
        return false;
    int64_t span = shallow_depth(sizes_of(product), kernel->deepest);
    tensor sums = product->matmul.window ? sum_windows(product, span, kernel->deepest)
                                         : sum_plain(product, span);
    replace_node(product, cast(sums, product->type));
    return true;
}

bool split_deep_products(struct compilation *compilation) {
    return rewrite_products(compilation, split_if_too_deep);
}
