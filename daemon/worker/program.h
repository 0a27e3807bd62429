// A checked graph, with its plans. Equal programs of any clients come to share one, and it stays
// warm for a while after the last of them has let go.
#pragma once

#include "daemon/compiler/codegen/target.h"
#include "daemon/compiler/onnx/model.h"
#include "daemon/device/module.h"
#include "daemon/worker/accounts.h"
#include "daemon/worker/batching.h"
#include "daemon/worker/gathering.h"

struct program {
    struct worker *worker;
    unsigned references;
    uint64_t idle_since_ns; // While it has none.
    struct receipts receipts;

    Cld__Order *order; // Holds the graph.
    struct blob blobs[FRAME_MAX_FDS];
    size_t blob_count;
    struct digest digest;
    struct model model;
    struct module **modules; // By source.
    size_t module_count;
    bool prints;
    uint64_t call_wait_ns; // As a stage's wait_ns, for the latest call of one of its kernels.
    struct compile_options options;
    struct batching batching;

    pthread_mutex_t setup;                         // See executable_new.
    TAILQ_HEAD(stage_list, prepared_stage) stages; // The most recently used first.
    size_t expected_count;                         // Of the stages that are being built.
    struct gathering gathering;
    TAILQ_ENTRY(program) link;
};

// Takes the order, and maps the frame's blobs. Free the result even if the error is set.
struct program *program_new(struct worker *worker, Cld__Order *taken, const struct frame *frame,
                            struct error *error);
// The slow part of loading, for any thread. Constants of over `limit` bytes are not even hashed.
bool program_check(struct program *program, size_t limit, struct error *error);
// For one that was never listed.
void program_free(struct program *program);

// Both give a new reference. The second takes a checked program, and may give an equal one instead.
struct program *program_find(struct worker *worker, const struct digest *digest);
struct program *program_list(struct program *taken);
struct program *program_ref(struct program *program);
void program_unref(struct program *program);
// Notes that a job uses it.
void program_touch(struct program *program);

// Frees the idle programs that are too old or too many. Returns when to call again, or 0.
uint64_t programs_expire(struct worker *worker, uint64_t now);
// Takes the plans and constants of the least recently used program off the device, as far as no job
// is using them. False if no program has any such.
bool programs_evict(struct worker *worker);

// Otherwise it is only kernels to call.
static inline bool program_has_graph(const struct program *program) {
    return program->order->load->graph->n_blocks || !program->order->load->graph->n_sources;
}

static inline const Cld__Block *program_block(const struct program *program) {
    return program->model.graph->blocks[0];
}
