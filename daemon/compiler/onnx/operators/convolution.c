// Conv, ConvTranspose, DeformConv, Col2Im and CausalConvWithState.
#include <inttypes.h>

#include "daemon/compiler/onnx/operators/activations.h"
#include "daemon/compiler/onnx/operators/geometry.h"
#include "daemon/compiler/onnx/operators/interpolation.h"

static tensor lower_conv(struct operator_call *call) {
    tensor x = image_input(call, 0), weights = input(call, 1);
    struct geometry geometry = convolution_geometry(call, x, weights);
    tensor y = convolve(x, weights, &geometry, int_attribute(call, "group", 1));
    return add_channel_bias(call, y, 2);
}

// In a transposed convolution, the pixels of x are the positions of windows over the result. Fills
// `image` with the result's sizes, and sets the padding where it follows from them.
static void size_transposed(struct operator_call *call, struct geometry *geometry, tensor x,
                            int64_t *image) {
    enum auto_pad padding = padding_attribute(call);
    struct ints wanted = ints_attribute(call, "output_shape");
    // Old exporters put the batch and the channels in front.
    if (wanted.count == (size_t)rank_of(x))
        wanted = (struct ints){geometry->rank, wanted.items + FIRST_SPATIAL};
    int64_t extra[MAX_SPATIAL];
    read_settings(call, "output_shape", wanted, geometry->rank, 0, image);
    read_settings(call, "output_padding", ints_attribute(call, "output_padding"), geometry->rank, 0,
                  extra);

    for (int i = 0; i < geometry->rank; i++) {
        geometry->positions[i] = size_of(x, FIRST_SPATIAL + i);
        int64_t full = covered_extent(geometry, i) + extra[i];
        if (!wanted.count && (padding == EXPLICIT || padding == VALID)) {
            image[i] = full - geometry->before[i] - geometry->after[i];
            continue;
        }
        if (!wanted.count) image[i] = geometry->positions[i] * geometry->strides[i];
        split_padding(geometry, i, MAX(0, full - image[i]), padding);
    }
}

static tensor lower_conv_transpose(struct operator_call *call) {
    tensor x = image_input(call, 0), weights = ranked_input(call, 1, rank_of(x));
    graph_match(call->graph, size_of(x, 1), size_of(weights, 0), "channels differ", x, weights);
    struct geometry geometry = read_geometry(call, spatial_sizes(x).count, spatial_sizes(weights));
    int64_t image[MAX_SPATIAL];
    size_transposed(call, &geometry, x, image);
    tensor y = convolve_transposed(x, weights, &geometry, int_attribute(call, "group", 1), image);
    return add_channel_bias(call, y, 2);
}

// Reshapes an input [batch, channels, positions...] to `shape`, which has its channels as several
// axes.
static tensor unpacked_input(struct operator_call *call, size_t index,
                             const struct geometry *geometry, struct shape shape) {
    tensor x = ranked_input(call, index, FIRST_SPATIAL + geometry->rank);
    graph_match(call->graph, shape.dims[0], size_of(x, 0), "batches differ", input(call, 0), x);
    for (int i = 0; i < geometry->rank; i++)
        graph_match(call->graph, geometry->positions[i], size_of(x, FIRST_SPATIAL + i),
                    "there is not one value per window", input(call, 0), x);
    return reshape(x, shape);
}

// The patches are sampled as [batch, offset groups, channels of a group, kernel..., positions...].
static tensor lower_deform_conv(struct operator_call *call) {
    struct graph *graph = call->graph;
    tensor x = image_input(call, 0), weights = input(call, 1);
    struct geometry geometry = convolution_geometry(call, x, weights);
    int64_t batch = size_of(x, 0), channels = size_of(x, 1);
    int64_t groups = int_attribute(call, "offset_group", 1);
    if (groups < 1 || channels % groups)
        refuse(call, "offset_group is %" PRId64 ", with %" PRId64 " channels", groups, channels);

    int rank = geometry.rank, first_position = FIRST_SPATIAL + rank;
    struct shape frame = patches_shape(&geometry, batch, groups), per_axis = frame;
    per_axis.dims[first_position] *= rank;
    tensor offsets = as_real(unpacked_input(call, 2, &geometry, per_axis));
    struct sample_taps taps[MAX_SPATIAL];
    for (int i = 0; i < rank; i++) {
        int64_t rows = geometry.positions[0];
        tensor start = times(coordinate(graph, frame, first_position + i), geometry.strides[i]);
        tensor tap = times(coordinate(graph, frame, FIRST_SPATIAL + i), geometry.dilations[i]);
        tensor position = add(cast(plus(add(start, tap), -geometry.before[i]), offsets->type),
                              slice(offsets, first_position, i * rows, rows, 1));
        taps[i] = mask_taps_outside(taps_around(unsqueeze(position, AXIS(2)), PLAIN_FILTER(LINEAR)),
                                    size_of(x, FIRST_SPATIAL + i));
    }
    tensor plane = reshape(iota(graph, batch * channels), SHAPE(batch, groups, channels / groups));
    tensor patches = interpolate(x, unsqueeze(plane, AXES(3, frame.rank + 1)), taps);
    if (optional_input(call, 4))
        patches = multiply(patches,
                           unsqueeze(as_real(unpacked_input(call, 4, &geometry, frame)), AXIS(2)));
    tensor y = filter_patches(cast(merge_axes(patches, 1, 3), x->type), weights,
                              int_attribute(call, "group", 1));
    return add_channel_bias(call, y, 3);
}

static tensor lower_col2im(struct operator_call *call) {
    tensor columns = ranked_input(call, 0, 3);
    struct ints image = host_ints(call, input(call, 1));
    struct geometry geometry = read_geometry(call, image.count, host_ints(call, input(call, 2)));
    tensor blank = unsqueeze(broadcast(like(columns, 0), shape_from(call, image)), AXES(0, 2));
    place_windows(call, &geometry, blank, false);

    struct shape one_channel = patches_shape(&geometry, 1, 1);
    graph_check_shape(call->graph, columns->type, &one_channel);
    int64_t taps = shape_count_over(&one_channel, AXES(0, FIRST_SPATIAL + geometry.rank));
    graph_match(call->graph, size_of(columns, 2), shape_count(&one_channel) / taps,
                "there is not one column per block of the image", columns, blank);
    int64_t channels = size_of(split_axis(columns, 1, taps), 1);
    tensor patches = reshape(columns, patches_shape(&geometry, size_of(columns, 0), channels));
    return cast(overlap_patches(widen(patches), &geometry, image.items), columns->type);
}

static tensor lower_causal_conv(struct operator_call *call) {
    tensor x = ranked_input(call, 0, 3), weights = ranked_input(call, 1, 3);
    tensor past = optional_input(call, 3), bias = optional_input(call, 2);
    int64_t channels = size_of(x, 1), length = size_of(x, 2);
    graph_match(call->graph, channels, size_of(weights, 0), "channels differ", x, weights);
    graph_match(call->graph, 1, size_of(weights, 1), "a filter takes one channel", x, weights);
    struct geometry geometry = read_geometry(call, 1, spatial_sizes(weights));
    geometry.positions[0] = length;

    int64_t state_length = window_extent(&geometry, 0) - 1;
    if (!past) past = broadcast(like(x, 0), SHAPE(size_of(x, 0), channels, state_length));
    graph_match(call->graph, size_of(past, -1), state_length, "the state does not fit the kernel",
                past, weights);
    tensor history = CONCAT_OF(2, past, x);
    set_output(call, 1, slice(history, 2, length, state_length, 1));

    tensor y = convolve(widen(history), widen(weights), &geometry, MAX(channels, 1));
    if (bias) y = add(y, along_axis(widen(bias), y, 1));
    if (choice_attribute(call, "activation", "none silu swish")) y = multiply(y, sigmoid(y));
    return cast(y, x->type);
}

OPERATOR_FAMILY(convolution) = {
    {"Conv", lower_conv, 2, 3, 1, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", lower_conv_transpose, 2, 3, 1,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"DeformConv", lower_deform_conv, 3, 5, 1,
     "dilations group kernel_shape offset_group pads strides",
     .limits = "Up to 4 spatial dimensions."},
    {"Col2Im", lower_col2im, 3, 3, 1, "dilations pads strides"},
    {"CausalConvWithState", lower_causal_conv, 2, 4, 2, "activation"},
    {0},
};
