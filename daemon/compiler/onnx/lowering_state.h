// What a lowering is given, and how far it has come. lower.h describes the lowering itself.
#pragma once

#include "daemon/compiler/onnx/model.h"

// Everything but the model that a stage depends on. Equal keys give equal stages.
struct plan_key {
    const struct shape *const *inputs; // One per input of the model; NULL where it is left out.
    const char *readbacks;             // What plan_key_advance has added for each earlier stage.
    size_t readbacks_size;
    bool skips_kernels; // For inferring shapes: a client's kernel does not end the lowering.
    int64_t slots;      // If not 0, the last stage is for a batch of this many jobs.
    struct checkpoints *checkpoints; // The model's, or NULL. They only save time.
    bool on_gpu;           // A GPU takes larger recurrent layers as one primitive than a CPU does.
    bool lacks_recurrence; // That primitive's kernels have failed the self-test.
    const axis_set *padded_axes;    // By input, if the plan is for a bucket (buckets/bucket.h).
    const struct branch_flag *flag; // The model's. Only a bucket's plan needs it.
};

// One walk over a model's operators.
struct lowering {
    struct graph *graph;
    const struct model *model;
    const struct plan_key *key;
    struct stage *stage;
    tensor *values;      // By the model's value id.
    tensor kept;         // One more value to keep on the device across a readback, or NULL.
    uint32_t *positions; // The node being lowered, by block.
    size_t readbacks_used, stages, job_values, operators_lowered;
    uint64_t random_keys;    // How many operators have drawn random numbers with no seed.
    const struct loop *loop; // The loop of lowering_try_loop whose body is being lowered, or NULL.
    tensor trip_key;         // An i64 that tells apart the trips that share nodes, or NULL.
    struct bucket *bucket;   // If the key has padded axes.
};

// Whether the value is defined, and some operator from the present one on may read it.
static inline bool lowering_is_live(const struct lowering *lowering, uint32_t id) {
    const struct model_value *value = &lowering->model->values[id];
    return lowering->values[id] && value->last_use >= lowering->positions[value->block];
}
