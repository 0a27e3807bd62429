// Windows that slide over images [batch, channels, spatial...], and convolution over them.
#pragma once

#include "daemon/compiler/ir/builder.h"

enum { FIRST_SPATIAL = 2, MAX_SPATIAL = 6 };

// Along each spatial axis, tap k of window p reads pixel p * stride + k * dilation - before.
struct geometry {
    int rank;
    int64_t kernel[MAX_SPATIAL], strides[MAX_SPATIAL], dilations[MAX_SPATIAL];
    int64_t before[MAX_SPATIAL], after[MAX_SPATIAL];
    int64_t positions[MAX_SPATIAL]; // The number of windows along each axis.
};

// The pixels from a window's first tap to its last.
static inline int64_t window_extent(const struct geometry *geometry, int i) {
    return (geometry->kernel[i] - 1) * geometry->dilations[i] + 1;
}

// The pixels from the first window's first tap to the last window's last.
static inline int64_t covered_extent(const struct geometry *geometry, int i) {
    return (geometry->positions[i] - 1) * geometry->strides[i] + window_extent(geometry, i);
}

// Patches have the shape [batch, channels, kernel..., positions...].
struct shape patches_shape(const struct geometry *geometry, int64_t batch, int64_t channels);
// The pixel that each tap of each window reads (im2col). Outside x it is `filler`, a scalar.
tensor patches_of(tensor x, const struct geometry *geometry, tensor filler);
// Combines the taps of each window, which leaves [batch, channels, positions...].
tensor reduce_taps(enum primitive combine, tensor patches);
// What max pooling takes to lie outside the image.
static inline tensor lowest_like(tensor x) {
    return scalar(x->graph, x->type, scalar_lowest(x->type));
}
// Max pooling: the largest tap of each window.
tensor max_pool(tensor x, const struct geometry *geometry);
// The adjoint of patches_of (col2im): adds each tap to the pixel that it stands on, in an image
// whose spatial sizes are `image`.
tensor overlap_patches(tensor patches, const struct geometry *geometry, const int64_t *image);

// Makes `axis` two: [groups, size / groups].
tensor split_into_groups(tensor x, int axis, int64_t groups);
// Makes [..., channels] into [groups, ..., channels / groups], and back.
tensor groups_first(tensor x, int64_t groups);
tensor groups_last(tensor x);
// Weights are [filters, channels / groups, kernel...]. Gives [batch, filters, positions...].
tensor filter_patches(tensor patches, tensor weights, int64_t groups);
tensor convolve(tensor x, tensor weights, const struct geometry *geometry, int64_t groups);
// The adjoint of convolve: x is [batch, filters, positions...].
tensor convolve_transposed(tensor x, tensor weights, const struct geometry *geometry,
                           int64_t groups, const int64_t *image);
