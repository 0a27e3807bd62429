// Resize and Upsample, which work one axis at a time, and sampling at the points of a grid.
#include <inttypes.h>
#include <math.h>

#include "daemon/compiler/onnx/operators/geometry.h"
#include "daemon/compiler/onnx/operators/interpolation.h"
#include "daemon/compiler/onnx/operators/quantization.h"

// The longest resized axis. Positions are f32, and would lose their fractions on a longer one.
enum { MAX_RESIZED = 1 << 22 };

enum coordinate_mapping {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    TF_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP,
};
#define MAPPINGS                                                                                   \
    "half_pixel half_pixel_symmetric pytorch_half_pixel tf_half_pixel_for_nn align_corners "       \
    "asymmetric tf_crop_and_resize"

enum nearest_mode { HALF_DOWN, HALF_UP, DOWN, UP, DOWN_UNLESS_SHRINKING };
enum aspect_policy { STRETCH, NOT_LARGER, NOT_SMALLER };
enum grid_padding { ZEROS, BORDER, REFLECTION };

struct resized_axis {
    int axis;
    int64_t from, to;
    float scale;       // to / from, or the scale asked for, before `to` was rounded.
    tensor start, end; // For CROP: scalars from 0 to 1.
};

struct resize {
    enum interpolation interpolation;
    enum coordinate_mapping mapping;
    enum nearest_mode rounding;
    size_t count;
    struct resized_axis axes[MAX_RANK];
};

// Before opset 20, some operators call their modes "bilinear" and "bicubic".
static enum interpolation interpolation_attribute(struct operator_call *call,
                                                  enum interpolation otherwise) {
    if (!has_attribute(call, "mode")) return otherwise;
    int choice = choice_attribute(call, "mode", "nearest linear cubic bilinear bicubic");
    return choice > CUBIC ? choice - CUBIC : choice;
}

// The last bit of a position can decide which pixel is the nearest. ONNX leaves the arithmetic
// open, so each step here rounds as ONNX Runtime's does.
static float source_position(enum coordinate_mapping mapping, const struct resized_axis *axis,
                             float at) {
    float centered = (at + 0.5F) / axis->scale - 0.5F, from = axis->from, to = axis->to;
    switch (mapping) {
    case HALF_PIXEL_SYMMETRIC:
        return (float)(from / 2 * (1 - to / (axis->scale * from)) + (at + 0.5) / axis->scale - 0.5);
    case PYTORCH_HALF_PIXEL: return to > 1 ? centered : 0;
    case TF_HALF_PIXEL: return (at + 0.5F) / axis->scale;
    case ALIGN_CORNERS: return to > 1 ? at * (from - 1) / (to - 1) : 0;
    case ASYMMETRIC: return at / axis->scale;
    default: return centered;
    }
}

// The positions are computed on the device, since the region is data and may differ in every job.
static tensor cropped_positions(struct graph *graph, const struct resized_axis *axis) {
    double last = axis->from - 1;
    if (axis->to <= 1)
        return broadcast(times(add(axis->start, axis->end), last / 2), SHAPE(axis->to));
    tensor at = cast(iota(graph, axis->to), CLD_F32);
    at = times(multiply(at, subtract(axis->end, axis->start)), last);
    return add(times(axis->start, last), divide(at, like(at, axis->to - 1)));
}

// Where each output pixel lies in the input. This is computed on the host where it can be, because
// a device's division may be inexact.
static tensor source_positions(struct graph *graph, enum coordinate_mapping mapping,
                               const struct resized_axis *axis) {
    if (mapping == CROP) return cropped_positions(graph, axis);
    float *positions = ARENA_NEW(&graph->arena, float, axis->to);
    for (int64_t i = 0; i < axis->to; i++) positions[i] = source_position(mapping, axis, i);
    return literal(graph, CLD_F32, SHAPE(axis->to), positions);
}

// A scale is rounded, so a position that should lie halfway between two pixels may just miss that.
#define TIE_TOLERANCE 1e-6

static tensor nearest_pixel(tensor position, enum nearest_mode rounding, float scale) {
    if (rounding == DOWN_UNLESS_SHRINKING) rounding = scale < 1 ? UP : DOWN;
    tensor pixel = unary(rounding == UP ? CEIL : FLOOR, position);
    if (rounding == UP || rounding == DOWN) return cast(pixel, CLD_I64);
    tensor past_half = plus(subtract(position, pixel), -0.5);
    tensor goes_up = rounding == HALF_UP ? less_equal(like(pixel, -TIE_TOLERANCE), past_half)
                                         : less(like(pixel, TIE_TOLERANCE), past_half);
    return cast(add(pixel, cast(goes_up, pixel->type)), CLD_I64);
}

static tensor blend_pixels(struct operator_call *call, tensor x, tensor position,
                           enum interpolation kind, const struct resized_axis *axis) {
    bool antialias = int_attribute(call, "antialias", 0);
    bool exclude_outside = int_attribute(call, "exclude_outside", 0);
    struct sampling_filter filter = {kind, antialias ? MAX(1, 1.0 / axis->scale) : 1,
                                     float_attribute(call, "cubic_coeff_a", CUBIC_A_DEFAULT)};
    struct sample_taps taps = taps_around(cast(position, x->type), filter);
    if (exclude_outside) taps = mask_taps_outside(taps, axis->from);
    if (exclude_outside || antialias)
        taps.weight = divide(taps.weight, reduce(ADD, taps.weight, AXIS(0)));
    tensor weight = unsqueeze(taps.weight, AXES(2, rank_of(x) + 1 - axis->axis));
    tensor terms = multiply(gather(x, taps.index, axis->axis), weight);
    return squeeze(reduce(ADD, terms, AXIS(axis->axis)), AXIS(axis->axis));
}

// Rounds toward 0. The margin keeps a flat area from losing a level to the rounding of its weights.
static tensor truncated(tensor x) {
    x = times(x, x->type == CLD_F64 ? 1 + 0x1p-50 : 1 + 0x1p-21);
    return where(less(x, like(x, 0)), unary(CEIL, x), unary(FLOOR, x));
}

// Rounds halves away from 0.
static tensor rounded(tensor x) {
    return truncated(add(x, where(less(x, like(x, 0)), like(x, -0.5), like(x, 0.5))));
}

// Innermost axes go first, so that the larger image of the later axes is gathered in whole rows.
static tensor resample(struct operator_call *call, tensor x, const struct resize *resize) {
    tensor y = resize->interpolation == NEAREST ? x : as_real(x);
    tensor inside = number(call->graph, CLD_BOOL, 1);
    // ONNX Runtime rounds integer pixels after each axis if it antialiases, and else truncates.
    bool blends_integers = resize->interpolation != NEAREST && !type_is_float(x->type);
    bool antialias = int_attribute(call, "antialias", 0);
    for (size_t i = resize->count; i--;) {
        const struct resized_axis *axis = &resize->axes[i];
        if (axis->to == axis->from && axis->scale == 1 && resize->mapping != CROP) continue;
        if (axis->to > MAX_RESIZED) unsupported(call, "an axis grows past %d", MAX_RESIZED);
        tensor position = source_positions(call->graph, resize->mapping, axis);
        if (resize->interpolation == NEAREST || axis->to == 0)
            y = gather(y, nearest_pixel(position, resize->rounding, axis->scale), axis->axis);
        else y = blend_pixels(call, y, position, resize->interpolation, axis);
        if (blends_integers && antialias) y = as_real(saturate(rounded(y), x->type));
        if (resize->mapping != CROP) continue;
        tensor nearest = clamp(position, like(position, 0), like(position, axis->from - 1));
        inside = binary(AND, inside, along_axis(equal(position, nearest), y, axis->axis));
    }
    if (blends_integers && !antialias) y = truncated(y);
    y = where(inside, y, like(y, float_attribute(call, "extrapolation_value", 0)));
    return resize->interpolation == NEAREST ? y : saturate(y, x->type);
}

static void choose_axes(struct operator_call *call, tensor x, struct resize *resize) {
    struct ints named = ints_attribute(call, "axes");
    axes_from(call, named, rank_of(x));
    resize->count = named.count ? named.count : (size_t)rank_of(x);
    for (size_t i = 0; i < resize->count; i++) {
        int axis = named.count ? resolve_axis(call->graph, named.items[i], rank_of(x)) : (int)i;
        resize->axes[i] = (struct resized_axis){axis, size_of(x, axis)};
    }
}

static void apply_scales(struct operator_call *call, struct resize *resize, struct floats scales) {
    if (scales.count != resize->count)
        refuse(call, "there are %zu scales for %zu axes", scales.count, resize->count);
    for (size_t i = 0; i < scales.count; i++) {
        struct resized_axis *axis = &resize->axes[i];
        if (!(scales.items[i] > 0 && scales.items[i] <= MAX_RESIZED))
            refuse(call, "a scale of %g is out of range", scales.items[i]);
        axis->scale = (float)scales.items[i];
        axis->to = axis->scale == 1 ? axis->from : (int64_t)(axis->scale * (float)axis->from);
    }
}

static void apply_sizes(struct operator_call *call, struct resize *resize, struct ints sizes) {
    if (sizes.count != resize->count)
        refuse(call, "there are %zu sizes for %zu axes", sizes.count, resize->count);
    enum aspect_policy aspect =
        choice_attribute(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    double common = aspect == NOT_LARGER ? INFINITY : 0;
    for (size_t i = 0; i < sizes.count; i++) {
        struct resized_axis *axis = &resize->axes[i];
        axis->to = sizes.items[i];
        if (axis->to < 0 || axis->to > (axis->from ? MAX(axis->from, MAX_RESIZED) : 0))
            refuse(call, "%" PRId64 " cannot be resized to %" PRId64, axis->from, axis->to);
        double scale = axis->from ? (double)axis->to / axis->from : 1;
        axis->scale = (float)scale;
        common = aspect == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
    }
    for (size_t i = 0; aspect != STRETCH && i < sizes.count; i++) {
        resize->axes[i].scale = (float)common;
        resize->axes[i].to = llround(common * resize->axes[i].from);
    }
}

// With no `region`, the whole image is taken.
static void apply_region(struct operator_call *call, struct resize *resize, tensor region) {
    if (region) region = reshape(cast(region, CLD_F32), SHAPE(2, resize->count));
    for (size_t i = 0; i < resize->count; i++) {
        tensor ends = region ? pick(region, 1, i) : cast(iota(call->graph, 2), CLD_F32);
        resize->axes[i].start = pick(ends, 0, 0);
        resize->axes[i].end = pick(ends, 0, 1);
    }
}

// Also lowers Resize of opset 10, which may shrink.
static tensor lower_upsample(struct operator_call *call) {
    tensor x = input(call, 0);
    struct resize resize = {interpolation_attribute(call, NEAREST), ASYMMETRIC,
                            DOWN_UNLESS_SHRINKING};
    choose_axes(call, x, &resize);
    double planar[] = {1, 1, float_attribute(call, "height_scale", 0),
                       float_attribute(call, "width_scale", 0)};
    struct floats scales = floats_attribute(call, "scales");
    if (optional_input(call, 1)) scales = host_floats(call, input(call, 1));
    else if (call->opset < 7) scales = (struct floats){LENGTH(planar), planar};
    apply_scales(call, &resize, scales);
    return resample(call, x, &resize);
}

// An optional input, or NULL if it is empty: opset 11 cannot omit Resize's inputs, and gives empty
// tensors instead.
static tensor filled_input(struct operator_call *call, size_t index) {
    tensor x = optional_input(call, index);
    return x && count_of(x) ? x : NULL;
}

static tensor lower_resize(struct operator_call *call) {
    if (call->opset < 11) return lower_upsample(call);
    tensor x = input(call, 0), scales = filled_input(call, 2), sizes = filled_input(call, 3);
    struct resize resize = {
        interpolation_attribute(call, NEAREST),
        choice_attribute(call, "coordinate_transformation_mode", MAPPINGS),
        choice_attribute(call, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil")};
    choose_axes(call, x, &resize);
    if (!scales == !sizes) refuse(call, "it takes either scales or sizes");
    if (scales) apply_scales(call, &resize, host_floats(call, scales));
    else apply_sizes(call, &resize, host_ints(call, sizes));

    if (resize.mapping == CROP) apply_region(call, &resize, filled_input(call, 1));
    return resample(call, x, &resize);
}

// Reflects an index into the image: about the centres of the outer pixels if corners are aligned,
// else about their edges.
static tensor reflected(tensor index, int64_t size, bool align_corners) {
    int64_t shift = !align_corners, period = 2 * (size - 1 + shift);
    index = maximum(index, subtract(like(index, -shift), index));
    index = binary(REMAINDER, index, like(index, period));
    return minimum(index, subtract(like(index, period - shift), index));
}

static tensor lower_grid_sample(struct operator_call *call) {
    tensor x = image_input(call, 0), grid = ranked_input(call, 1, rank_of(x));
    int rank = rank_of(x) - FIRST_SPATIAL;
    graph_match(call->graph, size_of(x, 0), size_of(grid, 0), "batches differ", x, grid);
    graph_match(call->graph, rank, size_of(grid, -1), "points need one value per axis", x, grid);
    struct sampling_filter filter = PLAIN_FILTER(interpolation_attribute(call, LINEAR));
    enum grid_padding outside = choice_attribute(call, "padding_mode", "zeros border reflection");
    bool align_corners = int_attribute(call, "align_corners", 0);

    grid = unsqueeze(x->type == CLD_F64 ? cast(grid, CLD_F64) : as_real(grid), AXIS(1));
    struct sample_taps taps[MAX_RANK];
    for (int i = 0; i < rank; i++) {
        int64_t size = size_of(x, FIRST_SPATIAL + i);
        tensor share = times(plus(pick(grid, -1, rank - 1 - i), 1), 0.5);
        taps[i] =
            taps_around(plus(times(share, size - align_corners), align_corners ? 0 : -0.5), filter);
        if (outside == ZEROS) taps[i] = mask_taps_outside(taps[i], size);
        if (outside == REFLECTION) taps[i].index = reflected(taps[i].index, size, align_corners);
    }
    struct shape planes = SHAPE(size_of(x, 0), size_of(x, 1));
    tensor plane = reshape(iota(call->graph, shape_count(&planes)), planes);
    plane = unsqueeze(plane, AXES(FIRST_SPATIAL, rank_of(x)));
    return cast(interpolate(x, plane, taps), x->type);
}

static tensor lower_affine_grid(struct operator_call *call) {
    tensor theta = widen(ranked_input(call, 0, 3));
    struct shape size = shape_from(call, host_ints(call, input(call, 1)));
    int rank = size.rank - FIRST_SPATIAL;
    if (rank < 1 || size_of(theta, 1) != rank || size_of(theta, 2) != rank + 1)
        refuse(call, "matrices %s do not fit a size of %d values", shape_of(theta), size.rank);
    bool align_corners = int_attribute(call, "align_corners", 0);

    // [batch, 1..., coordinate of the result, coordinate of the source], innermost axis first.
    theta = unsqueeze(theta, AXES(1, 1 + rank));
    tensor grid = pick(theta, -1, rank);
    for (int i = 0; i < rank; i++) {
        int64_t count = size.dims[size.rank - 1 - i];
        tensor at = plus(times(cast(iota(call->graph, count), theta->type), 2), 1 - count);
        at = divide(at, like(at, MAX(count - align_corners, 1)));
        if (count == 1 && align_corners) at = plus(at, 1); // A lone point is the far corner.
        grid = add(grid, multiply(pick(theta, -1, i), unsqueeze(at, AXES(1, 2 + i))));
    }
    return cast(grid, input(call, 0)->type);
}

OPERATOR_FAMILY(resampling) = {
    {"Resize", lower_resize, 1, 4, 1,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     .limits = "A resized axis has up to 4,194,304 elements."},
    {"Upsample", lower_upsample, 1, 2, 1, "height_scale mode scales width_scale"},
    {"GridSample", lower_grid_sample, 2, 2, 1, "align_corners mode padding_mode"},
    {"AffineGrid", lower_affine_grid, 2, 2, 1, "align_corners"},
    {0},
};
