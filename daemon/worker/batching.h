// Whether a program's jobs can run as one, and in what shapes. batch.h runs them.
#pragma once

#include "daemon/ops/lower.h"

// It lives in the model's arena.
struct batching {
    const char *obstacle; // What its options or inputs have against it, or NULL.
    bool declared;
    bool refuted; // The compiler has found against it.
    struct padding {
        axis_set axes;
        union scalar filler;
    } * paddings; // By input.
};

// Fails if the options name a dimension or an input that the model lacks.
bool batching_init(struct batching *batching, struct model *model, const Cld__Load *load,
                   struct error *error);

// Whether jobs with such inputs can batch, whatever their first sizes. For any thread.
bool batching_holds(const struct batching *batching, const struct model *model,
                    const struct shape *const *inputs, struct error *reason);

// A batch's sizes are rounded up to a few, so that it seldom needs a new plan.
int64_t round_rows(int64_t rows);
int64_t round_length(int64_t length);
