// Reading between the pixels of an image. Pixel i has its centre at position i.
#pragma once

#include "daemon/compiler/ir/builder.h"

enum interpolation { NEAREST, LINEAR, CUBIC };

struct filter {
    enum interpolation kind;
    double stretch; // Above 1 it takes in more pixels, which is antialiasing.
    double cubic_a; // The free coefficient of Keys' cubic.
};

#define CUBIC_A_DEFAULT (-0.75)
#define PLAIN_FILTER(kind) ((struct filter){kind, 1, CUBIC_A_DEFAULT})

// The pixels that make up each sample along one axis, and their shares. Both tensors have the shape
// of the samples, behind a first axis that runs through those pixels.
struct taps {
    tensor index, weight;
};

// `position` is of a floating type. NEAREST takes the even one of two equally near pixels.
struct taps taps_around(tensor position, struct filter filter);
// Takes the weight from the taps for which `keep` is false.
struct taps mask_taps(struct taps taps, tensor keep);
struct taps mask_taps_outside(struct taps taps, int64_t size);

// Reads images [batch, channels, spatial...] with one `taps` per spatial axis. `plane` is
// batch * channels + channel for each sample; it has the rank of the samples, and broadcasts with
// them. Taps past an edge read that edge.
tensor interpolate(tensor images, tensor plane, const struct taps *taps);
// The terms of those sums, with one more axis in front for each spatial axis.
tensor weighted_pixels(tensor images, tensor plane, const struct taps *taps);

// x in a type that positions and weights can have: f64 stays, and all else becomes f32.
tensor as_real(tensor x);
