#include "daemon/compiler/onnx/operators/geometry.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_SETTING = 1 << 22 };

tensor image_input(struct operator_call *call, size_t index) {
    tensor x = input(call, index);
    if (rank_of(x) <= FIRST_SPATIAL)
        refuse(call, "input %zu is %s, not [batch,channels,size...]", index, shape_of(x));
    return x;
}

struct ints spatial_sizes(tensor x) {
    return (struct ints){rank_of(x) - FIRST_SPATIAL, x->shape.dims + FIRST_SPATIAL};
}

enum auto_pad padding_attribute(struct operator_call *call) {
    // Some exporters write the default as an empty string.
    if (!*string_attribute(call, "auto_pad", "")) return EXPLICIT;
    return choice_attribute(call, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
}

void read_settings(struct operator_call *call, const char *name, struct ints list, int count,
                   int64_t least, int64_t *into) {
    if (list.count && list.count != (size_t)count)
        refuse(call, "%s has %zu values, not %d", name, list.count, count);
    for (int i = 0; i < count; i++) {
        into[i] = list.count ? list.items[i] : least;
        if (into[i] < least || into[i] > MAX_SETTING)
            refuse(call, "%s holds %" PRId64 ", which is not from %" PRId64 " to %d", name, into[i],
                   least, MAX_SETTING);
    }
}

struct geometry read_geometry(struct operator_call *call, size_t rank, struct ints kernel) {
    if (rank > MAX_SPATIAL) unsupported(call, "over %d spatial dimensions", MAX_SPATIAL);
    if (kernel.count == 0) refuse(call, "the shape of the kernel is missing");
    struct geometry geometry = {(int)rank};
    int count = geometry.rank;
    read_settings(call, "the shape of the kernel", kernel, count, 1, geometry.kernel);
    read_settings(call, "strides", ints_attribute(call, "strides"), count, 1, geometry.strides);
    read_settings(call, "dilations", ints_attribute(call, "dilations"), count, 1,
                  geometry.dilations);
    if (padding_attribute(call) == EXPLICIT) {
        int64_t pads[2 * MAX_SPATIAL];
        read_settings(call, "pads", ints_attribute(call, "pads"), 2 * count, 0, pads);
        memcpy(geometry.before, pads, rank * sizeof *pads);
        memcpy(geometry.after, pads + rank, rank * sizeof *pads);
    }

    struct ints stated = ints_attribute(call, "kernel_shape");
    if (stated.count &&
        (stated.count != rank || memcmp(stated.items, kernel.items, rank * sizeof(int64_t)) != 0))
        refuse(call, "kernel_shape differs from the shape of the weights");
    return geometry;
}

void split_padding(struct geometry *geometry, int i, int64_t total, enum auto_pad padding) {
    geometry->before[i] = (total + (padding != SAME_UPPER)) / 2;
    geometry->after[i] = MAX(total - geometry->before[i], 0);
}

// ONNX Runtime rounds toward zero, so a pool's window that overhangs the image by less than a
// stride still counts.
static int64_t count_windows(const struct geometry *geometry, int i, int64_t size, bool round_up) {
    int64_t stride = geometry->strides[i], end = geometry->before[i] + size;
    int64_t slack = end + geometry->after[i] - window_extent(geometry, i);
    if (!round_up || slack < 0) return slack / stride + 1;
    int64_t count = CEIL_DIV(slack + stride, stride);
    bool last_starts_in_padding = (count - 1) * stride >= end;
    return count - last_starts_in_padding;
}

void place_windows(struct operator_call *call, struct geometry *geometry, tensor image,
                   bool is_pool) {
    enum auto_pad padding = padding_attribute(call);
    bool round_up = int_attribute(call, "ceil_mode", 0);
    for (int i = 0; i < geometry->rank; i++) {
        int64_t size = size_of(image, FIRST_SPATIAL + i);
        if (padding == SAME_UPPER || padding == SAME_LOWER) {
            geometry->positions[i] = CEIL_DIV(size, geometry->strides[i]);
            int64_t total = covered_extent(geometry, i) - size;
            split_padding(geometry, i, is_pool && size ? total : MAX(total, 0), padding);
            continue;
        }
        int64_t count = count_windows(geometry, i, size, round_up);
        int64_t padded = size + geometry->before[i] + geometry->after[i];
        bool fits = is_pool ? count >= 0 : window_extent(geometry, i) <= padded;
        geometry->positions[i] = fits ? MAX(0, count) : 0;
        if (fits || size == 0) continue;
        struct ints kernel = {geometry->rank, geometry->kernel};
        graph_match(call->graph, padded, window_extent(geometry, i),
                    "the window is larger than the padded image", image,
                    broadcast(like(image, 0), shape_from(call, kernel)));
    }
}

struct geometry convolution_geometry(struct operator_call *call, tensor x, tensor weights) {
    int64_t groups = int_attribute(call, "group", 1);
    if (groups < 1 || groups > MAX_SETTING) refuse(call, "group is %" PRId64, groups);
    graph_match(call->graph, rank_of(x), rank_of(weights), "ranks differ", x, weights);
    graph_match(call->graph, size_of(x, 1), groups * size_of(weights, 1), "channels differ", x,
                weights);
    struct geometry geometry = read_geometry(call, spatial_sizes(x).count, spatial_sizes(weights));
    place_windows(call, &geometry, x, false);
    return geometry;
}

tensor along_axis(tensor values, tensor x, int axis) {
    if (count_of(values) == 1) return reshape(values, SCALAR);
    graph_match(x->graph, size_of(x, axis), count_of(values), "sizes differ", x, values);
    return unsqueeze(flatten(values), AXES(1, rank_of(x) - axis));
}

tensor add_channel_bias(struct operator_call *call, tensor y, size_t index) {
    tensor bias = optional_input(call, index);
    return bias ? add(y, along_axis(bias, y, 1)) : y;
}
