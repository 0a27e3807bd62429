// A loaded graph. Equal programs of any clients come to share one, with its plans and constants.
#pragma once

#include "daemon/ops/model.h"
#include "daemon/worker/constants.h"
#include "daemon/worker/tasks.h"

struct program {
    struct worker *worker;
    unsigned references;
    bool loading;
    struct error error;
    struct program *twin; // The equal program that was there first, which serves instead.

    Cld__Order *order; // Holds the graph.
    int fds[FRAME_MAX_FDS];
    struct blob blobs[FRAME_MAX_FDS];
    size_t blob_count;
    struct digest digest;
    struct model model;
    struct compile_options options;
    struct constants constants;
    TAILQ_HEAD(stage_list, prepared_stage) stages; // The most recently used first.
    size_t expected_count;                         // Of the stages that are being built.

    struct task task;
    bool listed;
    TAILQ_ENTRY(program) link;
};

// Takes the order and the frame's descriptors. The client is answered when loading ends.
struct program *program_load(struct worker *worker, Cld__Order *taken, struct frame *frame);
struct program *program_ref(struct program *program);
void program_unref(struct program *program);

static inline const Cld__Block *program_block(const struct program *program) {
    return program->model.graph->blocks[0];
}
