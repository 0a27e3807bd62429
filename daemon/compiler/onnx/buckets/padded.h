// The values of a lowering for a bucket of lengths (bucket.h), and what can be done with them.
//
// Each axis that grows with a decoder's cache is lowered at its greatest size in the bucket. A job
// fills all of it but the last `slack` places, which are padding. The slack is data, and is the
// same for all such axes.
#pragma once

#include "daemon/compiler/onnx/operator_table.h"

// A padded axis has at least this size in every job, so that it never broadcasts.
enum { LEAST_PADDED_SIZE = 2 };

// A value of the model. A plain tensor has only `x`.
struct padded {
    tensor x;
    axis_set axes; // Those that end in padding.
    tensor filler; // The known scalar that all the padding holds. NULL if it may hold anything.
    // NULL, or a tensor of the same shape that has the job's own elements first, in row-major
    // order. Inputs and outputs have that form.
    tensor packed;
    // If not NULL, x has known numbers that come from padded sizes, and no padded axis. A job's
    // element i is less than x's by slopes[i] * slack.
    const int64_t *slopes;
};

struct bucket {
    tensor slack; // An i64 scalar, from 0 to `most_slack`.
    int64_t most_slack;
    struct padded *values; // By the model's value id.
    node_list iotas;
};

// A rule may look at this many inputs, however few the operator was given.
enum { LEAST_INPUTS = 8 };

// One use of an operator of which some input is not plain.
struct padded_call {
    struct operator_call *call;
    const struct operator_info *info;
    struct bucket *bucket;
    struct padded *inputs, *outputs;
};

// The operator's ordinary lowering of its inputs' tensors. Returns the first output.
tensor lower_plainly(const struct padded_call *padded);
// Unless the condition holds, fails the graph, whose jobs then get plans for their own lengths.
static inline void require(const struct padded_call *padded, bool condition) {
    if (!condition) unsupported(padded->call, "padding could change its result");
}

// The value as a job with this slack has it. Only numbers with slopes differ from x.
tensor numbers_at(struct padded value, tensor slack);
// A job's size along one of the value's axes, as an i64 scalar.
tensor true_size(struct bucket *bucket, struct padded value, int axis);
// One node for each count, so that the layers' equal work on places can be merged.
tensor shared_iota(struct bucket *bucket, int64_t count);
// False for the elements of the value that are padding. It broadcasts to the value.
tensor is_real(struct bucket *bucket, struct padded value);
// The value, with the scalar `filler` in all its padding.
struct padded filled(struct bucket *bucket, struct padded value, tensor filler);
struct padded zero_filled(struct bucket *bucket, struct padded value);

// The value whose `packed` is given. Only the job's own elements of that are read, so the memory of
// an input need have no more.
struct padded unpacked(struct bucket *bucket, tensor packed, int axis);
// The reverse, for a value with one padded axis.
tensor packed_form(struct bucket *bucket, struct padded value);
// Puts `fresh` between the job's elements of `past` and their padding, along its one padded axis.
struct padded append_to_past(struct bucket *bucket, struct padded past, tensor fresh);
// The result is as long, but `fresh` follows only the first `kept` places of the past, and zeros
// follow `fresh`. `kept` is i64, and has the rank of the past, with sizes of 1 from the padded axis
// on.
struct padded write_into_past(struct bucket *bucket, struct padded past, tensor fresh, tensor kept);
