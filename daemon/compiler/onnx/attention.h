// The parts of attention that other families build on.
#pragma once

#include "daemon/compiler/onnx/operator.h"

// The axes of queries, keys and values once their heads are split.
enum { BATCH, HEAD, TOKEN, FEATURE, HEADS_RANK };

// [batch, tokens, heads * features] to [batch, heads, tokens, features], and back.
tensor split_heads(struct operator_call *call, tensor x, int64_t heads);
tensor join_heads(tensor x);
// Gives y the type of x, and joins its heads if x has them joined.
tensor packed_like(tensor y, tensor x);
// Fails, saying `what`, unless a and b have one size along `axis`.
void match_axis(int axis, const char *what, tensor a, tensor b);
// a b, where several heads of a may share a head of b, as in grouped-query attention.
tensor grouped_matmul(struct operator_call *call, tensor a, tensor b);
// The scores, with minus infinity where they are not `allowed`.
tensor mask_unless(tensor allowed, tensor scores);

struct rotation {
    tensor cosines, sines; // [positions, pairs], or [batch, tokens, pairs] without `positions`.
    tensor positions;      // Broadcasts to [batch, tokens]. May be NULL.
    int64_t features;      // How many of the first features are rotated. 0 stands for all.
    bool interleaved;      // A pair is two neighbours, and not a feature of each half.
};

// Rotary position embedding of x, which is widened and has its heads split.
tensor rotate(struct operator_call *call, tensor x, struct rotation by);
