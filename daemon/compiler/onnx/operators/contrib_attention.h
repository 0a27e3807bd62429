// The two halves of GroupQueryAttention, between which its cache is extended.
#pragma once

#include "daemon/compiler/onnx/operators/attention_operators.h"

// Its inputs, after the queries, keys and values.
enum {
    PAST_KEYS = 3,
    PAST_VALUES,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS
};

struct grouped_step {
    struct heads heads; // Of the new tokens, rotated if the operator asks for that.
    int64_t total;      // total_sequence_length
    // Each sequence's tokens after and before this step, as i64 [batch, 1, 1, 1]. A prompt has no
    // `cached`.
    tensor lengths, cached;
};

// The lengths are checked against the total less `slack`, an i64 scalar (see buckets/padded.h).
struct grouped_step read_grouped_step(struct operator_call *call, tensor slack);
// The operator's result. `keys` and `values` are the first `total` tokens of the extended cache.
tensor attend_to_cache(struct operator_call *call, struct grouped_step step, tensor keys,
                       tensor values);
