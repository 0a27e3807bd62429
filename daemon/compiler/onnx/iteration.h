// Repetition, for the lowerings of Loop, Scan and the recurrent layers. A lowering says what one
// trip does, and iterate() repeats that in the first of three ways that applies.
//
// - In the plan (ir/loop.h). The body is lowered once, and the plan repeats its launches. The host
//   must know the number of trips, and no shape may differ between trips.
// - Unrolled. The body is lowered for each trip. This is for a few trips, and for trips that differ
//   in ways that the host can foresee, as long as the graph stays small. A graph with gradients has
//   no other way, and nor has a loop that carries a sequence and changes it other than at its end.
// - In stages (lower.h). Each trip is a stage of the job or, with readbacks in the body, several.
//   Trips with equal shapes and readbacks share their plans.
#pragma once

#include "daemon/compiler/onnx/operator_call.h"
#include "daemon/compiler/onnx/sequence_use.h"

struct trip {
    tensor number;  // From 0, as an i64 scalar. The host knows it only in an unrolled trip.
    tensor *state;  // The body replaces each of these by its value for the next trip.
    tensor *rows;   // The body sets each of these. They are stacked over all trips.
    tensor goes_on; // The body may set this to one bool: whether the next trip is to be made.
};

struct iteration {
    struct operator_call *call;
    void (*body)(const void *context, struct trip *trip); // It may be called any number of times.
    const void *context;
    int64_t trips;   // At most.
    node_list state; // Before the first trip. iterate() replaces it by the state after the last.
    size_t row_count;
    const enum sequence_use *uses; // For each container in the state. May be NULL.
};

// Returns the stack of each row, as [trips, ...], or NULL if no trip is made.
tensor *iterate(const struct iteration *iteration);
// As pick(x, 0, number), for the number of a trip.
tensor row_at(tensor x, tensor number);
