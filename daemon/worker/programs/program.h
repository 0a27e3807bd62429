// A client's graph or kernels, loaded and checked. Equal programs of any clients come to be one
// (program_cache.h), with one cache of plans (plan_cache.h).
#pragma once

#include "daemon/compiler/onnx/buckets/bucket.h"
#include "daemon/compiler/onnx/checkpoints.h"
#include "daemon/device/module.h"
#include "daemon/worker/memory/manager.h"
#include "daemon/worker/programs/general_kernel.h"
#include "daemon/worker/programs/padding.h"
#include "daemon/worker/programs/tuner.h"

// All of a worker's programs, and what they need to be compiled.
struct programs {
    struct worker *worker;
    struct memory_manager *memory;
    struct side_stream *side_stream;
    struct self_test *self_test;
    struct tuner *tuner;
    struct general_kernel general;

    // Each has a digest of its own. The most recently used come first.
    TAILQ_HEAD(program_list, program) cached;
    struct shrinker shrinker;
    uint64_t plans_counted; // See program_cache_bound_plans.

    TAILQ_HEAD(, lease) to_offload; // In the order in which they are due. See offloading.h.
};

struct program {
    struct programs *programs;
    unsigned references;
    uint64_t idle_since_ns; // While it has no references.
    struct receipts receipts;

    Cld__Order *order; // Holds the graph.
    struct blob blobs[FRAME_MAX_FDS];
    size_t blob_count;
    struct {
        enum { WEIGHTS_IN_MEMORY, WEIGHTS_MOVING, WEIGHTS_IN_FILE, WEIGHTS_STAY } state;
        int fd; // Of the file, once the weights are in it.
        struct task task;
    } offload;
    struct digest digest;
    struct model model;
    struct checkpoints *checkpoints;
    struct expression_cache *expressions;
    struct target target; // As it stood when the program was loaded.
    struct compile_options options;
    struct batching batching;
    struct decoder_cache decoder_cache;

    struct module **modules; // The client's own OpenCL C, by source.
    size_t module_count;
    bool prints;              // Some kernel of the modules calls printf.
    uint64_t call_latency_ns; // As an executable's, for the latest call of any of those kernels.

    TAILQ_HEAD(, cached_plan) plans; // The most recently used come first.
    size_t speculative_builds;       // Of plans that were begun before any job asked for them.
    bool has_last_stage;             // Some plan has been built that reaches the outputs.
    bool awaits_kernels;   // It has been prepared or profiled, so its first plans are to be final.
    pthread_mutex_t setup; // See executable_new.

    struct batch_window *batch_window; // The scheduler's, and freed with the program.
    TAILQ_ENTRY(program) link;
};

// Takes the order, and maps the frame's blobs. Free the result even if the error is set.
struct program *program_new(struct programs *programs, Cld__Order *taken, const struct frame *frame,
                            struct error *error);
// The slow part of loading, for a task. Constants of over `limit` bytes are not even hashed.
bool program_check(struct program *program, size_t limit, struct error *error);
// For a program that is not in the cache, and has no plans.
void program_free(struct program *program);

// For a program in the cache. One without references is idle, and stays warm for a while.
struct program *program_ref(struct program *program);
void program_unref(struct program *program);

// A program without a graph has only kernels to call.
static inline bool program_has_graph(const struct program *program) {
    return program->order->load->graph->n_blocks || !program->order->load->graph->n_sources;
}

// The graph's outermost block, whose ports are the program's inputs and outputs.
static inline const Cld__Block *program_block(const struct program *program) {
    return program->model.graph->blocks[0];
}
