// Pooling: a reduction over each window, or over the whole image.
#include <float.h>

#include "daemon/compiler/onnx/operators/geometry.h"

enum pooling_kind { MAX_POOL, AVERAGE_POOL, LP_POOL };

static struct geometry kernel_geometry(struct operator_call *call, tensor x) {
    return read_geometry(call, spatial_sizes(x).count, ints_attribute(call, "kernel_shape"));
}

static struct geometry pooling_geometry(struct operator_call *call, tensor x) {
    struct geometry geometry = kernel_geometry(call, x);
    place_windows(call, &geometry, x, true);
    return geometry;
}

// The flat index of each element of x when the spatial axes are counted in the opposite order.
static tensor column_major_indices(tensor x) {
    struct layout layout = layout_dense(&x->shape);
    int64_t stride = 1;
    for (int axis = FIRST_SPATIAL; axis < rank_of(x); stride *= size_of(x, axis++))
        layout.strides[axis] = stride;
    return flatten(view(iota(x->graph, count_of(x)), layout));
}

// The index in x of the first tap of each window that equals its peak, or is NaN.
static tensor find_peaks(tensor x, const struct geometry *geometry, tensor peaks) {
    tensor none = integer(x->graph, INT64_MAX), patches = patches_of(x, geometry, lowest_like(x));
    tensor indices = patches_of(reshape(iota(x->graph, count_of(x)), x->shape), geometry, none);
    peaks = unsqueeze(peaks, AXES(FIRST_SPATIAL, rank_of(x)));
    tensor loses = binary(AND, equal(patches, patches), logical_not(equal(patches, peaks)));
    return reduce_taps(MINIMUM, where(loses, none, indices));
}

static tensor sum_windows(tensor x, const struct geometry *geometry) {
    return reduce_taps(ADD, patches_of(x, geometry, like(x, 0)));
}

// How many taps of each window count in an average. Taps that ceil_mode puts past the padding never
// do.
static tensor count_taps(tensor x, struct geometry geometry, bool with_padding) {
    struct shape image = x->shape;
    image.dims[0] = image.dims[1] = 1;
    for (int i = 0; with_padding && i < geometry.rank; i++) {
        image.dims[FIRST_SPATIAL + i] += geometry.before[i] + geometry.after[i];
        geometry.before[i] = geometry.after[i] = 0;
    }
    return sum_windows(broadcast(like(x, 1), image), &geometry);
}

// A dilated window can straddle the image and have no tap on it. Its peak is then the lowest finite
// number.
static tensor fill_empty_windows(tensor peaks, tensor x, const struct geometry *geometry) {
    bool can_straddle = false;
    for (int i = 0; i < geometry->rank; i++)
        can_straddle |= geometry->dilations[i] > size_of(x, FIRST_SPATIAL + i);
    if (!can_straddle || !type_is_float(x->type)) return peaks;
    tensor taps = count_taps(widen(x), *geometry, false);
    return where(equal(taps, like(taps, 0)), like(x, x->type == CLD_F64 ? -DBL_MAX : -FLT_MAX),
                 peaks);
}

static tensor lower_max_pool(struct operator_call *call) {
    tensor x = image_input(call, 0);
    struct geometry geometry = pooling_geometry(call, x);
    tensor peaks = max_pool(x, &geometry);
    if (wants_output(call, 1)) {
        tensor indices = find_peaks(x, &geometry, peaks);
        bool column_major = int_attribute(call, "storage_order", 0);
        set_output(call, 1, column_major ? gather(column_major_indices(x), indices, 0) : indices);
    }
    return fill_empty_windows(peaks, x, &geometry);
}

static tensor lower_average_pool(struct operator_call *call) {
    tensor x = widen(image_input(call, 0));
    struct geometry geometry = pooling_geometry(call, x);
    bool with_padding = int_attribute(call, "count_include_pad", 0);
    // Before opset 19, ONNX Runtime counts as padding what a window too large for the image adds.
    bool pads_overhang = call->opset < 19 && !int_attribute(call, "ceil_mode", 0);
    for (int i = 0; pads_overhang && i < geometry.rank; i++)
        geometry.after[i] =
            MAX(geometry.after[i],
                window_extent(&geometry, i) - geometry.before[i] - size_of(x, FIRST_SPATIAL + i));
    tensor taps = count_taps(x, geometry, with_padding);
    taps = maximum(taps, like(taps, 1)); // A window with no tap on the image gives 0.
    return cast(divide(sum_windows(x, &geometry), taps), input(call, 0)->type);
}

static double norm_order(struct operator_call *call) {
    double p = call->opset < 2 ? float_attribute(call, "p", 2) : int_attribute(call, "p", 2);
    if (!(p > 0)) refuse(call, "p is %g, but must be positive", p);
    return p;
}

static tensor raised(tensor x, double power) {
    if (power == 1) return x;
    if (power == 2) return square(x);
    return power == 0.5 ? unary(SQRT, x) : binary(POWER, x, like(x, power));
}

static tensor lower_lp_pool(struct operator_call *call) {
    tensor x = image_input(call, 0);
    struct geometry geometry = pooling_geometry(call, x);
    double p = norm_order(call);
    return cast(raised(sum_windows(raised(unary(ABS, widen(x)), p), &geometry), 1 / p), x->type);
}

static tensor lower_global_pool(struct operator_call *call) {
    tensor x = image_input(call, 0);
    axis_set spatial = AXES(FIRST_SPATIAL, rank_of(x));
    if (call->variant == MAX_POOL) return reduce(MAXIMUM, x, spatial);
    if (call->variant == AVERAGE_POOL) return mean(x, spatial);
    double p = norm_order(call);
    return cast(raised(reduce(ADD, raised(unary(ABS, widen(x)), p), spatial), 1 / p), x->type);
}

static struct shape unpooled_shape(struct operator_call *call, tensor x) {
    struct geometry geometry = kernel_geometry(call, x);
    struct shape shape = x->shape;
    for (int i = 0; i < geometry.rank; i++) {
        geometry.positions[i] = size_of(x, FIRST_SPATIAL + i);
        shape.dims[FIRST_SPATIAL + i] =
            covered_extent(&geometry, i) - geometry.before[i] - geometry.after[i];
    }
    graph_check_shape(call->graph, x->type, &shape);
    return shape;
}

// MaxUnpool's indices refer to the image that the windows cover. An output_shape pads the end of
// each axis of that image.
static tensor with_output_shape(struct operator_call *call, tensor y) {
    if (!optional_input(call, 2)) return y;
    struct shape shape = shape_from(call, host_ints(call, input(call, 2)));
    if (shape.rank != rank_of(y))
        refuse(call, "output_shape has %d values, not %d", shape.rank, rank_of(y));
    graph_check_shape(call->graph, y->type, &shape);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++) after[i] = shape.dims[i] - size_of(y, i);
    return pad(y, before, after, like(y, 0));
}

// Overlapping windows can name the same pixel, so each pixel first finds the last window that names
// it.
static tensor lower_max_unpool(struct operator_call *call) {
    struct graph *graph = call->graph;
    tensor x = image_input(call, 0), none = integer(graph, -1);
    struct shape shape = unpooled_shape(call, x), line = SHAPE(1, count_of(x), 1);
    if (count_of(x) == 0) return with_output_shape(call, broadcast(like(x, 0), shape));
    int64_t pixels = shape_count(&shape);
    tensor targets = check_index(broadcast(input(call, 1), x->shape), pixels);
    tensor source = scatter(MAXIMUM, broadcast(none, SHAPE(1, pixels, 1)), reshape(targets, line),
                            coordinate(graph, line, 1));
    source = reshape(source, shape);
    return with_output_shape(call,
                             where(equal(source, none), like(x, 0), gather(flatten(x), source, 0)));
}

#define WINDOWS "auto_pad ceil_mode dilations kernel_shape pads strides"

OPERATOR_FAMILY(pooling) = {
    {"MaxPool", lower_max_pool, 1, 1, 2, WINDOWS " storage_order"},
    {"AveragePool", lower_average_pool, 1, 1, 1, WINDOWS " count_include_pad"},
    {"LpPool", lower_lp_pool, 1, 1, 1, WINDOWS " p"},
    {"GlobalMaxPool", lower_global_pool, 1, 1, 1, "", MAX_POOL},
    {"GlobalAveragePool", lower_global_pool, 1, 1, 1, "", AVERAGE_POOL},
    {"GlobalLpPool", lower_global_pool, 1, 1, 1, "p", LP_POOL},
    {"MaxUnpool", lower_max_unpool, 2, 3, 1, "kernel_shape pads strides"},
    {0},
};
