// Softmax and its kin, and the normalisation layers. Statistics are always taken in f32 at least,
// whatever `stash_type` would permit.
#include "daemon/compiler/onnx/operators/normalization.h"

#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/custom_gradient.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/reduction.h"

// Before opset 13, a row is all the axes from `axis` on.
static axis_set row_axes(struct operator_call *call) {
    int rank = rank_of(input(call, 0));
    if (call->opset < 13) return AXES(axis_attribute(call, "axis", rank == 1 ? 0 : 1, rank), rank);
    return AXIS(axis_attribute(call, "axis", -1, rank));
}

static tensor lower_softmax(struct operator_call *call) {
    return softmax(input(call, 0), row_axes(call));
}

static tensor lower_log_softmax(struct operator_call *call) {
    return log_softmax(input(call, 0), row_axes(call));
}

static tensor lower_hardmax(struct operator_call *call) {
    tensor x = input(call, 0);
    axis_set axes = row_axes(call);
    int axis = __builtin_ctz(axes);
    tensor rows = merge_axes(x, axis, axis + __builtin_popcount(axes));
    tensor winners = equal(coordinate(call->graph, rows->shape, axis),
                           position_skipping_nans(MAXIMUM, rows, axis, false));
    winners = binary(AND, winners, logical_not(is_nan(rows)));
    return reshape(as_output(call, winners), x->shape);
}

// What the layers share

// The variance is taken around the mean, since E[x²] - E[x]² cancels badly.
struct moments moments_of(tensor x, axis_set axes) {
    tensor center = mean(x, axes), centered = recomputed(subtract(x, center));
    return (struct moments){center, centered, mean(square(centered), axes)};
}

static tensor inverse_deviation(struct operator_call *call, tensor variance) {
    return reciprocal(unary(SQRT, plus(variance, float_attribute(call, "epsilon", 1e-5f))));
}

// The parts of (x - mean) * factor that its gradient needs.
struct standardized_parts {
    tensor centered, factor;
};

// The gradient of (x - mean) * factor, in two sums and one pass, where the rules of the primitives
// would take three of each. A second and a third operand are a scale and a shift that are constant
// along the axes.
static void derive_standardized(const struct custom_gradient *custom, tensor g, tensor *gradients) {
    const struct standardized_parts *parts = custom->details;
    double share = 1.0 / (double)shape_count_over(&g->shape, custom->axes);
    tensor factor = parts->factor, sum = reduce(ADD, g, custom->axes);
    tensor along_y = multiply(reduce(ADD, multiply(g, parts->centered), custom->axes), factor);
    tensor rest = subtract(subtract(g, times(sum, share)),
                           multiply(parts->centered, multiply(times(along_y, share), factor)));
    if (custom->operand_count > 1) {
        factor = multiply(factor, custom->operands[1]);
        gradients[1] = along_y;
        gradients[2] = sum;
    }
    gradients[0] = multiply(rest, factor);
}

static const struct standardized_parts *parts_of(tensor centered, tensor factor) {
    struct standardized_parts parts = {centered, factor};
    return arena_duplicate(&factor->graph->arena, &parts, sizeof parts);
}

static tensor standardized(tensor x, axis_set axes, tensor centered, tensor factor) {
    return with_custom_gradient(multiply(centered, factor),
                                (struct custom_gradient){derive_standardized, OPERANDS(x), axes,
                                                         parts_of(centered, factor)});
}

static tensor standardize(struct operator_call *call, tensor x, axis_set axes) {
    struct moments moments = moments_of(x, axes);
    return standardized(x, axes, moments.centered, inverse_deviation(call, moments.variance));
}

// An input in the type and the shape of x.
static tensor per_element(struct operator_call *call, size_t index, tensor x) {
    return broadcast(cast(input(call, index), x->type), x->shape);
}

// An input in the type of x, with a value for each index along the `axes` of x.
static tensor along_axes(struct operator_call *call, size_t index, tensor x, axis_set axes) {
    tensor values = input(call, index);
    struct shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (!(axes & AXIS(i))) shape.dims[i] = 1;
    graph_match(call->graph, shape_count(&shape), count_of(values), "channels differ", x, values);
    return reshape(cast(values, x->type), shape);
}

static tensor scale_and_shift_channels(struct operator_call *call, tensor x) {
    return add(multiply(x, along_axes(call, 1, x, AXIS(1))), along_axes(call, 2, x, AXIS(1)));
}

static tensor input_with_channels(struct operator_call *call) {
    tensor x = float_input(call, 0);
    if (rank_of(x) < 2) refuse(call, "%s has no axis of channels", shape_of(x));
    return x;
}

// The layers

static axis_set trailing_axes(struct operator_call *call, tensor x) {
    return AXES(axis_attribute(call, "axis", -1, rank_of(x)), rank_of(x));
}

static tensor lower_layer_normalization(struct operator_call *call) {
    tensor x = float_input(call, 0);
    axis_set axes = trailing_axes(call, x);
    struct moments moments = moments_of(x, axes);
    tensor factor = inverse_deviation(call, moments.variance);
    if (wants_output(call, 1) || wants_output(call, 2)) { // Only these outputs use `stash_type`.
        cld_type stashed = type_attribute(call, "stash_type", CLD_F32);
        set_output(call, 1, cast(moments.mean, stashed));
        set_output(call, 2, cast(factor, stashed));
    }
    tensor y = multiply(standardized(x, axes, moments.centered, factor), per_element(call, 1, x));
    return as_output(call, optional_input(call, 2) ? add(y, per_element(call, 2, x)) : y);
}

static tensor lower_rms_normalization(struct operator_call *call) {
    tensor x = float_input(call, 0);
    tensor y = multiply(x, inverse_deviation(call, mean(square(x), trailing_axes(call, x))));
    return cast(multiply(y, per_element(call, 1, x)), input(call, 1)->type);
}

// Standardizes each of `count` groups of channels, in the order in which x lies. The inputs 1 and 2
// scale and shift each group, or else each channel.
static tensor normalize_groups(struct operator_call *call, tensor x, int64_t count, bool by_group) {
    bool is_last = runs_along_channels(x);
    int axis = is_last ? rank_of(x) - 1 : CHANNELS;
    tensor image = is_last ? channels_last(x) : x;
    tensor y = split_axis(image, axis, size_of(x, CHANNELS) / count);
    y = standardize(call, y, AXES(1, rank_of(y)) & ~AXIS(axis));
    axis_set scaled = by_group ? AXIS(axis) : AXES(axis, axis + 2);
    y = add(multiply(y, along_axes(call, 1, y, scaled)), along_axes(call, 2, y, scaled));
    y = as_output(call, reshape(y, image->shape));
    return is_last ? channels_first(y) : y;
}

// PyTorch exports a group norm as this operator, on an image that is reshaped to a row for each
// group. A convolution's result is normalised beneath that view, so that it stays channels last.
static tensor lower_instance_normalization(struct operator_call *call) {
    tensor x = input_with_channels(call), given = input(call, 0);
    tensor image =
        given->primitive == VIEW && layout_is_dense(given->layout) ? given->operands[0] : given;
    if (image != given && count_of(image) == count_of(x) && runs_along_channels(image) &&
        size_of(image, 0) == size_of(x, 0) && size_of(image, CHANNELS) % size_of(x, CHANNELS) == 0)
        return reshape(normalize_groups(call, widen(image), size_of(x, CHANNELS), true), x->shape);
    x = standardize(call, x, AXES(2, rank_of(x)));
    return as_output(call, scale_and_shift_channels(call, x));
}

static tensor lower_group_normalization(struct operator_call *call) {
    tensor x = input_with_channels(call);
    int64_t count = required_int(call, "num_groups");
    if (count < 1 || size_of(x, 1) % count)
        refuse(call, "num_groups does not divide the channels of %s", shape_of(x));
    // Until opset 21, scale and bias have a value per group.
    return normalize_groups(call, x, count, call->opset < 21);
}

// Outputs a statistic of the batch (0 the mean, 1 the variance), and its updated running average.
static void output_statistic(struct operator_call *call, size_t index, tensor running,
                             tensor current) {
    tensor given = input(call, 3 + index);
    double momentum = float_attribute(call, "momentum", 0.9f);
    running = add(times(running, momentum), times(current, 1 - momentum));
    set_output(call, 1 + index, reshape(cast(running, given->type), given->shape));
    set_output(call, 3 + index, reshape(cast(current, given->type), given->shape));
}

static tensor lower_batch_normalization(struct operator_call *call) {
    tensor x = float_input(call, 0);
    axis_set all = AXES(0, rank_of(x));
    axis_set channels = int_attribute(call, "spatial", 1) ? AXIS(1) : all & ~AXIS(0);
    struct moments moments = {along_axes(call, 3, x, channels), NULL,
                              along_axes(call, 4, x, channels)};
    if (call->opset < 14 ? wants_output(call, 1) : int_attribute(call, "training_mode", 0)) {
        struct moments batch = moments_of(x, all & ~channels);
        output_statistic(call, 0, moments.mean, batch.mean);
        output_statistic(call, 1, moments.variance, batch.variance);
        moments = batch;
    }
    tensor scale = along_axes(call, 1, x, channels), shift = along_axes(call, 2, x, channels);
    tensor centered = moments.centered ? moments.centered : subtract(x, moments.mean);
    tensor factor = inverse_deviation(call, moments.variance);
    tensor y = add(multiply(centered, multiply(scale, factor)), shift);
    if (moments.centered)
        with_custom_gradient(y, (struct custom_gradient){derive_standardized,
                                                         OPERANDS(x, scale, shift), all & ~channels,
                                                         parts_of(centered, factor)});
    return as_output(call, y);
}

static tensor lower_mean_variance_normalization(struct operator_call *call) {
    tensor x = float_input(call, 0);
    struct ints axes = ints_attribute(call, "axes");
    struct ints usual = {3, (int64_t[]){0, 2, 3}};
    struct moments moments = moments_of(x, axes_from(call, axes.items ? axes : usual, rank_of(x)));
    return as_output(call, divide(moments.centered, plus(unary(SQRT, moments.variance), 1e-9)));
}

static tensor lower_lp_normalization(struct operator_call *call) {
    tensor x = float_input(call, 0), zero = like(x, 0);
    axis_set axis = AXIS(axis_attribute(call, "axis", -1, rank_of(x)));
    int64_t p = int_attribute(call, "p", 2);
    if (p != 1 && p != 2) refuse(call, "p must be 1 or 2");
    tensor norm =
        p == 1 ? reduce(ADD, unary(ABS, x), axis) : unary(SQRT, reduce(ADD, square(x), axis));
    return as_output(call, where(equal(norm, zero), zero, divide(x, norm)));
}

static tensor lower_lrn(struct operator_call *call) {
    tensor x = input_with_channels(call);
    int64_t size = required_int(call, "size"), channels = size_of(x, 1);
    if (size < 1) refuse(call, "size must be positive");
    int64_t before = MIN((size - 1) / 2, channels), after = MIN(size / 2, channels);
    tensor squares = pad_axis(square(x), 1, before, after, like(x, 0));
    tensor neighbours = windows(squares, 1, channels, 1, before + 1 + after, 1);
    tensor sum = reshape(reduce(ADD, neighbours, AXIS(rank_of(x))), x->shape);
    tensor base = plus(times(sum, float_attribute(call, "alpha", 1e-4f) / (double)size),
                       float_attribute(call, "bias", 1));
    tensor divisor = binary(POWER, base, like(x, float_attribute(call, "beta", 0.75)));
    return as_output(call, divide(x, divisor));
}

OPERATOR_FAMILY(normalization) = {
    {"BatchNormalization", lower_batch_normalization, 5, 5, 5,
     "epsilon momentum training_mode spatial is_test consumed_inputs"},
    {"GroupNormalization", lower_group_normalization, 3, 3, 1, "epsilon num_groups stash_type"},
    {"Hardmax", lower_hardmax, 1, 1, 1, "axis"},
    {"InstanceNormalization", lower_instance_normalization, 3, 3, 1, "epsilon consumed_inputs"},
    {"LRN", lower_lrn, 1, 1, 1, "alpha beta bias size"},
    {"LayerNormalization", lower_layer_normalization, 2, 3, 3, "axis epsilon stash_type"},
    {"LogSoftmax", lower_log_softmax, 1, 1, 1, "axis"},
    {"LpNormalization", lower_lp_normalization, 1, 1, 1, "axis p"},
    {"MeanVarianceNormalization", lower_mean_variance_normalization, 1, 1, 1, "axes"},
    {"RMSNormalization", lower_rms_normalization, 2, 2, 1, "axis epsilon stash_type"},
    {"Softmax", lower_softmax, 1, 1, 1, "axis"},
    {0},
};
