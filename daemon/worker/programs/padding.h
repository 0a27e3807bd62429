// Whether a program's options let its jobs form batches, and how their inputs may be padded to one
// shape. scheduling/batch.h forms the batches.
#pragma once

#include "daemon/compiler/onnx/lower.h"

struct batching {
    const char *obstacle; // Why the options forbid batches, or NULL.
    struct padding {
        bool has_rows;        // The first axis is open, and the loader allows it to be padded.
        axis_set length_axes; // The axes that have the name of the padded dimension.
        union scalar filler;
    } * paddings; // By input.
};

// Allocates in the model's arena. Fails if the options name a dimension or an input that the model
// lacks.
bool batching_init(struct batching *batching, struct model *model, const Cld__Load *load,
                   struct error *error);

// A batch's slots and its padded length are rounded up to a few sizes, so that batches seldom
// need a new plan.
int64_t round_slots(int64_t jobs);
int64_t round_length(int64_t length);
