// A sequence to which a loop in stages (lower.h) appends. The trips may append any number of items,
// of any shapes, and still share their plans.
//
// The items go into one of the job's stacks, one after another, and the shape of each run into a
// second. The loop carries the totals of both. Only if the items differ in shape is the second
// stack ever read back.
#pragma once

#include "daemon/compiler/onnx/container.h"

enum { SEQUENCE_STACKS = 2 };

// What the loop carries for the sequence.
struct sequence_state {
    tensor totals;
    tensor sample; // An empty run of the first item's type and shape. A scalar until there is one.
};

struct staged_sequence {
    struct hidden_items hidden;
    struct lowering *lowering;
    tensor first;       // The sequence before the loop.
    size_t first_stack; // The number of the job's value.
    struct sequence_state state;
};

struct sequence_state first_sequence_state(struct graph *graph);
// The sequence as a trip gets it. `staged` has all fields but `hidden`, and lasts as the graph
// does.
tensor sequence_in_trip(struct staged_sequence *staged);
// `next` is that sequence as the trip leaves it. Sets what is to be appended to each stack.
struct sequence_state sequence_after_trip(const struct staged_sequence *staged, tensor next,
                                          tensor pieces[SEQUENCE_STACKS]);
// The sequence with what all trips so far have appended. This takes a readback or two.
tensor sequence_so_far(const struct staged_sequence *staged);
