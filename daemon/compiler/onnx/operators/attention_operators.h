// The parts of attention that other families build on.
#pragma once

#include "daemon/compiler/ir/attention.h"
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
// [batch, heads, ...] to [batch, groups, the heads of a group, ...], and back.
tensor in_groups(struct operator_call *call, tensor x, int64_t groups);
tensor out_of_groups(tensor x);

// Each is [batch, heads, tokens, features]. Several heads of queries may share one of keys and
// values.
struct heads {
    tensor queries, keys, values;
};

// Puts past keys and values, which are the optional inputs from `index` on, before the new ones,
// and gives both as the outputs 1 and 2. Returns the number of past tokens.
int64_t prepend_past(struct operator_call *call, struct heads *heads, size_t index);
struct attention attention_among(struct operator_call *call, struct heads heads, double scale);
// Adds `term`, which broadcasts to [batch, heads, queries, keys] and may be NULL, to the bias.
void add_to_bias(struct attention *attention, tensor term);
// Lets each query see the keys from `begins` to just before `ends`, which are i64 and broadcast to
// [batch, 1, queries, 1].
void limit_keys(struct attention *attention, tensor begins, tensor ends);
// cap * tanh(scores / cap), if `cap` is positive.
tensor soft_capped(tensor scores, double cap);
// The values under these weights, as [batch, heads, tokens, features].
tensor mix_values(struct attention attention, tensor weights);

struct rotation {
    tensor cosines, sines; // [positions, pairs], or [batch, tokens, pairs] without `positions`.
    tensor positions;      // Broadcasts to [batch, tokens]. May be NULL.
    int64_t features;      // How many of the first features are rotated. 0 stands for all.
    bool interleaved;      // A pair is two neighbours, and not a feature of each half.
};

// Rotary position embedding of x, which is widened and has its heads split.
tensor rotate(struct operator_call *call, tensor x, struct rotation by);
