// Interpolation: reading between the pixels of an image. Pixel i has its centre at position i.
#pragma once

#include "daemon/compiler/ir/builder.h"

enum interpolation { NEAREST, LINEAR, CUBIC };

struct sampling_filter {
    enum interpolation kind;
    double stretch; // Above 1 the filter takes in more pixels, which is antialiasing.
    double cubic_a; // The free coefficient of Keys' cubic.
};

#define CUBIC_A_DEFAULT (-0.75)
#define PLAIN_FILTER(kind) ((struct sampling_filter){kind, 1, CUBIC_A_DEFAULT})

// The pixels that make up each sample along one axis, and their weights. Both tensors have the
// shape of the samples, behind a first axis that runs through a sample's pixels.
struct sample_taps {
    tensor index, weight;
};

// The taps of samples at `position`, which is of a floating type. Of two equally near pixels,
// NEAREST takes the even.
struct sample_taps taps_around(tensor position, struct sampling_filter filter);
// Zeroes the weight of the taps for which `keep` is false.
struct sample_taps mask_taps(struct sample_taps taps, tensor keep);
// Zeroes the weight of the taps that lie outside an axis of this size.
struct sample_taps mask_taps_outside(struct sample_taps taps, int64_t size);

// Reads images [batch, channels, spatial...] with one `taps` per spatial axis. `plane` is
// batch * channels + channel for each sample; it has the rank of the samples, and broadcasts with
// them. Taps past an edge read that edge.
tensor interpolate(tensor images, tensor plane, const struct sample_taps *taps);
// The terms that `interpolate` sums, with one more axis in front for each spatial axis.
tensor weighted_pixels(tensor images, tensor plane, const struct sample_taps *taps);

// x in a type that positions and weights can have: f64 stays, and all else becomes f32.
tensor as_real(tensor x);
