// Transposed convolution, which is also the gradient of a convolution's image.
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"

enum { FILTERS = 0 };

// Whether it can be one ordinary convolution: see convolve_by_phases.
static bool suits_phases(tensor x, tensor weights, const struct geometry *geometry, int64_t groups,
                         const int64_t *image) {
    bool depthwise = groups == size_of(weights, FILTERS) && size_of(weights, CHANNELS) == 1;
    bool suits = geometry->rank <= 2 && (groups == 1 || depthwise) && count_of(x) &&
                 count_of(weights) && x->type == weights->type && type_is_float(x->type);
    for (int i = 0; suits && i < geometry->rank; i++) {
        int64_t stride = geometry->strides[i];
        // A stride that is much longer than the kernel would leave most pixels zeros.
        suits = image[i] > 0 && geometry->before[i] >= 0 &&
                (stride == 1 ||
                 (groups == 1 && geometry->dilations[i] == 1 && stride <= 2 * geometry->kernel[i]));
    }
    return suits;
}

// A polyphase decomposition. Pixel q * stride + r of the padded image meets the taps t * stride + r
// of the windows q - t. So each phase r is a convolution of stride 1, and the phases can be further
// filters of a single convolution. Phases beyond a short kernel meet no tap.
static tensor convolve_by_phases(tensor x, tensor weights, const struct geometry *geometry,
                                 int64_t groups, const int64_t *image) {
    int rank = geometry->rank;
    struct geometry inverse = *geometry;
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, phases[MAX_RANK];
    for (int i = 0; i < rank; i++) {
        phases[i] = MIN(geometry->strides[i], geometry->kernel[i]);
        int64_t stride = geometry->strides[i], first = geometry->before[i] / stride;
        inverse.kernel[i] = CEIL_DIV(geometry->kernel[i], stride);
        inverse.strides[i] = 1;
        inverse.before[i] = window_extent(&inverse, i) - 1 - first;
        inverse.positions[i] = (geometry->before[i] + image[i] - 1) / stride + 1 - first;
        after[FIRST_SPATIAL + i] = inverse.kernel[i] * phases[i] - geometry->kernel[i];
    }

    // From [filters, channels, kernel...] to [phases..., channels, filters, taps...].
    int64_t channels = groups == 1 ? size_of(weights, CHANNELS) : groups;
    tensor filters = pad(weights, before, after, like(weights, 0));
    if (groups == 1) filters = move_axis(filters, CHANNELS, FILTERS);
    for (int i = 0; i < rank; i++) {
        int axis = FIRST_SPATIAL + 2 * i;
        filters = split_axis(filters, axis, phases[i]);
        filters = move_axis(flip(filters, axis), axis + 1, i);
    }
    tensor y = channels_last(convolve(x, merge_axes(filters, 0, rank + 1), &inverse, groups));

    // From [batch, positions..., phases..., channels] to [batch, pixels..., channels].
    struct shape shape = y->shape;
    shape.rank--;
    for (int i = 0; i < rank; i++) append_dim(x->graph, &shape, phases[i]);
    append_dim(x->graph, &shape, channels);
    int64_t untapped[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) untapped[1 + rank + i] = geometry->strides[i] - phases[i];
    y = pad(reshape(y, shape), before, untapped, like(y, 0));
    for (int i = 0; i < rank; i++) y = move_axis(y, 1 + rank + i, 2 + 2 * i);
    for (int i = 0; i < rank; i++) y = merge_axes(y, 1 + i, 3 + i);
    for (int i = 0; i < rank; i++)
        y = slice(y, 1 + i, geometry->before[i] % geometry->strides[i], image[i], 1);
    return channels_first(y);
}

tensor convolve_transposed(tensor x, tensor weights, const struct geometry *geometry,
                           int64_t groups, const int64_t *image) {
    if (suits_phases(x, weights, geometry, groups, image))
        return convolve_by_phases(x, weights, geometry, groups, image);
    tensor filters = split_into_groups(merge_axes(widen(weights), 1, rank_of(weights)), 0, groups);
    tensor rows = split_into_groups(merge_axes(widen(x), FIRST_SPATIAL, rank_of(x)), 1, groups);
    tensor patches = reshape(matmul(transpose(filters), rows),
                             patches_shape(geometry, size_of(x, 0), groups * size_of(weights, 1)));
    return cast(overlap_patches(patches, geometry, image), x->type);
}
