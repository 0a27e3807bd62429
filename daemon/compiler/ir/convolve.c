#include "daemon/compiler/ir/convolve.h"

#include <inttypes.h>

#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/custom_gradient.h"

static struct shape image_shape(int64_t batch, int64_t channels, const int64_t *sizes, int rank) {
    struct shape shape = SHAPE(batch, channels);
    for (int i = 0; i < rank; i++) shape.dims[shape.rank++] = sizes[i];
    return shape;
}

struct shape patches_shape(const struct geometry *geometry, int64_t batch, int64_t channels) {
    struct shape shape = image_shape(batch, channels, geometry->kernel, geometry->rank);
    for (int i = 0; i < geometry->rank; i++) shape.dims[shape.rank++] = geometry->positions[i];
    return shape;
}

tensor patches_of(tensor x, const struct geometry *geometry, tensor filler) {
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0, axis = FIRST_SPATIAL; i < geometry->rank; i++, axis++) {
        before[axis] = geometry->before[i];
        after[axis] = MAX(0, covered_extent(geometry, i) - before[axis] - size_of(x, axis));
    }
    x = pad(x, before, after, filler);
    for (int i = 0; i < geometry->rank; i++) {
        x = windows(x, FIRST_SPATIAL + 2 * i, geometry->positions[i], geometry->strides[i],
                    geometry->kernel[i], geometry->dilations[i]);
        x = move_axis(x, -1, FIRST_SPATIAL + i);
    }
    return x;
}

// The axis after the last one of the kernel.
static int end_of_taps(tensor patches) { return (FIRST_SPATIAL + rank_of(patches)) / 2; }

tensor reduce_taps(enum primitive combine, tensor patches) {
    axis_set taps = AXES(FIRST_SPATIAL, end_of_taps(patches));
    return squeeze(reduce(combine, patches, taps), taps);
}

static void derive_overlap(const struct custom_gradient *custom, tensor gradient,
                           tensor *gradients) {
    gradients[0] = patches_of(gradient, custom->details, like(gradient, 0));
}

// Each pixel looks up the window, if there is one, that would put a given tap on it. Unlike a
// scatter, this runs in parallel and always adds in the same order.
tensor overlap_patches(tensor patches, const struct geometry *geometry, const int64_t *image) {
    struct graph *graph = patches->graph;
    struct shape frame = {2 * geometry->rank};
    for (int i = 0; i < geometry->rank; i++) {
        frame.dims[i] = geometry->kernel[i];
        frame.dims[geometry->rank + i] = image[i];
    }
    struct layout dense = layout_dense(&patches->shape);
    const int64_t *steps = dense.strides + FIRST_SPATIAL;
    tensor index = integer(graph, 0), lands = number(graph, CLD_BOOL, 1);
    for (int i = 0; i < geometry->rank; i++) {
        tensor tap = coordinate(graph, frame, i);
        tensor pixel = coordinate(graph, frame, geometry->rank + i);
        tensor start =
            subtract(plus(pixel, geometry->before[i]), times(tap, geometry->dilations[i]));
        tensor window = clamp(divide(start, like(start, geometry->strides[i])), like(start, 0),
                              like(start, geometry->positions[i] - 1));
        lands = binary(AND, lands, equal(times(window, geometry->strides[i]), start));
        index = add(index, add(times(tap, steps[i]), times(window, steps[geometry->rank + i])));
    }
    tensor taps = gather(merge_axes(patches, FIRST_SPATIAL, rank_of(patches)), index, 2);
    geometry = arena_duplicate(&graph->arena, geometry, sizeof *geometry);
    return with_custom_gradient(
        reduce_taps(ADD, where(lands, taps, like(taps, 0))),
        (struct custom_gradient){derive_overlap, OPERANDS(patches), .details = geometry});
}

tensor split_into_groups(tensor x, int axis, int64_t groups) {
    int64_t size = size_of(x, axis);
    if (groups < 1 || size % groups)
        graph_fail(x->graph, CLD_INVALID, "axis %d of %s cannot be cut into %" PRId64 " groups",
                   axis, shape_of(x), groups);
    struct shape shape = unsqueeze(x, AXIS(axis))->shape;
    shape.dims[axis] = groups;
    shape.dims[axis + 1] = size / groups;
    return reshape(x, shape);
}

tensor groups_first(tensor x, int64_t groups) {
    return move_axis(split_into_groups(x, rank_of(x) - 1, groups), -2, 0);
}

tensor groups_last(tensor x) { return merge_axes(move_axis(x, 0, -2), rank_of(x) - 2, rank_of(x)); }

// Multiplies and reduces instead of using a product: with one channel per group, the matrices would
// have a single row and a depth of a few taps.
static tensor filter_depthwise(tensor patches, tensor filters) {
    int end = end_of_taps(patches);
    filters = unsqueeze(squeeze(filters, AXIS(2)), AXES(end, rank_of(patches)));
    tensor products = multiply(widen(unsqueeze(patches, AXIS(2))), widen(filters));
    return cast(reduce(ADD, products, AXES(FIRST_SPATIAL + 1, end + 1)), patches->type);
}

static tensor filter_by_matmul(tensor patches, tensor filters) {
    int end = end_of_taps(patches);
    tensor columns =
        split_into_groups(merge_axes(patches, end, rank_of(patches)), 1, size_of(filters, 0));
    return matmul(merge_axes(filters, 2, rank_of(filters)), merge_axes(columns, 2, end + 1));
}

tensor filter_patches(tensor patches, tensor weights, int64_t groups) {
    tensor filters = split_into_groups(weights, 0, groups);
    int end = end_of_taps(patches);
    tensor sums = groups > 1 && size_of(weights, 1) == 1 ? filter_depthwise(patches, filters)
                                                         : filter_by_matmul(patches, filters);
    return reshape(sums, image_shape(size_of(patches, 0), size_of(weights, 0),
                                     patches->shape.dims + end, rank_of(patches) - end));
}

static bool is_depthwise(tensor weights, int64_t groups) {
    return groups > 1 && size_of(weights, 0) == groups && size_of(weights, CHANNELS) == 1;
}

// The kernels take one or two spatial axes, and count pixels in an int. Very narrow groups would
// be mostly padding.
static bool suits_implicit_gemm(tensor x, tensor weights, const struct geometry *geometry,
                                int64_t groups) {
    enum { MOST_PIXELS = 1 << 20, NARROWEST_GROUP = 4 };
    int64_t channels = size_of(weights, CHANNELS);
    bool suits = geometry->rank <= 2 && count_of(x) && count_of(weights) &&
                 x->type == weights->type && x->type != CLD_BOOL &&
                 size_of(x, CHANNELS) % channels == 0 &&
                 size_of(x, CHANNELS) / channels == groups && size_of(weights, 0) % groups == 0 &&
                 (groups == 1 || channels >= NARROWEST_GROUP || is_depthwise(weights, groups));
    for (int i = 0; suits && i < geometry->rank; i++)
        suits = geometry->kernel[i] == size_of(weights, FIRST_SPATIAL + i) &&
                geometry->positions[i] > 0 && geometry->before[i] >= 0 &&
                MAX(MAX(geometry->before[i], size_of(x, FIRST_SPATIAL + i)),
                    covered_extent(geometry, i)) < MOST_PIXELS &&
                MAX(geometry->strides[i], geometry->dilations[i]) < MOST_PIXELS;
    return suits;
}

// One product, whose kernel finds each window in the image for itself.
static tensor implicit_gemm(tensor x, tensor weights, const struct geometry *geometry,
                            int64_t groups) {
    struct graph *graph = x->graph;
    bool depthwise = is_depthwise(weights, groups);
    struct sliding_window window = {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {1, 1}, depthwise};
    struct shape shape = SHAPE(size_of(x, 0));
    bool pointwise = groups == 1;
    for (int i = 0, at = 2 - geometry->rank; i < geometry->rank; i++, at++) {
        window.kernel[at] = geometry->kernel[i];
        window.strides[at] = geometry->strides[i];
        window.dilations[at] = geometry->dilations[i];
        window.before[at] = geometry->before[i];
        window.positions[at] = shape.dims[shape.rank++] = geometry->positions[i];
        pointwise &= geometry->kernel[i] == 1 && geometry->strides[i] == 1 &&
                     !geometry->before[i] &&
                     geometry->positions[i] == size_of(x, FIRST_SPATIAL + i);
    }
    tensor image = channels_last(x);
    tensor filters = merge_axes(channels_last(weights), 1, rank_of(weights));
    if (pointwise) return channels_first(matmul(image, transpose(filters)));

    if (geometry->rank == 1) image = unsqueeze(image, AXIS(1));
    int64_t batches = depthwise ? 1 : groups, columns = size_of(weights, 0) / batches;
    filters = unsqueeze(transpose(split_into_groups(filters, 0, batches)), AXES(1, 3));
    struct node draft = {
        .primitive = MATMUL,
        x->type,
        .shape = SHAPE(batches, 1, 1, 1, columns),
        OPERANDS(groups_first(image, batches), filters),
        .matmul = {size_of(filters, -2), arena_duplicate(&graph->arena, &window, sizeof window)}};
    append_dim(graph, &shape, size_of(weights, 0));
    graph_check_shape(graph, x->type, &shape);
    draft.shape.dims[3] = shape_count(&shape) / size_of(weights, 0);
    return channels_first(reshape(groups_last(graph_add(graph, &draft)), shape));
}

// A vision transformer cuts a photo into patches that do not overlap. To copy those costs less than
// to pad the photo's few channels for an implicit GEMM.
static bool embeds_patches(tensor x, const struct geometry *geometry) {
    enum { RUN = 8 };
    bool embeds = size_of(x, CHANNELS) < RUN && geometry->kernel[geometry->rank - 1] >= RUN;
    for (int i = 0; i < geometry->rank; i++) embeds &= geometry->strides[i] >= geometry->kernel[i];
    return embeds;
}

static tensor embed_patches(tensor x, tensor weights, const struct geometry *geometry) {
    tensor patches = patches_of(x, geometry, like(x, 0));
    int end = end_of_taps(patches);
    for (int axis = CHANNELS; axis < end; axis++) patches = move_axis(patches, CHANNELS, -1);
    tensor rows = merge_axes(patches, CHANNELS + geometry->rank, rank_of(patches));
    return channels_first(matmul(rows, transpose(merge_axes(weights, 1, rank_of(weights)))));
}

tensor convolve(tensor x, tensor weights, const struct geometry *geometry, int64_t groups) {
    if (!suits_implicit_gemm(x, weights, geometry, groups))
        return filter_patches(patches_of(x, geometry, like(x, 0)), weights, groups);
    if (groups == 1 && geometry->rank == 2 && embeds_patches(x, geometry))
        return embed_patches(x, weights, geometry);
    return implicit_gemm(x, weights, geometry, groups);
}
