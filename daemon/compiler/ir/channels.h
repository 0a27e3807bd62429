// Keeps images in the order that convolutions leave them in: channels last.
//
// A convolution's result is a view that shows [batch, spatial..., channels] as ONNX's
// [batch, channels, spatial...]. The builder moves work on such a view to beneath it, so whatever
// is stored keeps its channels last, and the next convolution needs no transposition.
#pragma once

#include "daemon/compiler/ir/builder.h"

enum { CHANNELS = 1 };

// Whether x is a view whose memory runs along its channels rather than its last axis.
static inline bool runs_along_channels(tensor x) {
    return x->primitive == VIEW && !x->known && !x->constant && rank_of(x) > 2 &&
           x->layout->strides[CHANNELS] == 1 && x->layout->strides[rank_of(x) - 1] > 1;
}

static inline tensor channels_last(tensor x) { return move_axis(x, CHANNELS, -1); }
static inline tensor channels_first(tensor x) { return move_axis(x, -1, CHANNELS); }

// Where channels_last puts an axis.
static inline int moved_axis(int axis, int rank) {
    return axis == CHANNELS ? rank - 1 : axis - (axis > CHANNELS);
}
