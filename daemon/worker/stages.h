// A program's cache of executables, one for each stage and set of circumstances that jobs have met.
#pragma once

#include "daemon/compiler/onnx/lower.h"
#include "daemon/worker/cost.h"
#include "daemon/worker/executable.h"
#include "daemon/worker/program.h"
#include "daemon/worker/tasks.h"

struct client;

struct prepared_stage {
    struct program *program;
    unsigned users;
    struct text key;
    int64_t slots; // For a batch of this many jobs with such inputs. 0 for a job alone.
    size_t limit;  // It is built only if its constants take no more.

    // These are valid once `executable` is set. Until then, either it is `building`, or
    // `error` says why it never will be.
    struct executable *executable;
    bool is_last;
    size_t readback, readback_size;
    Cld__Call *call;
    struct cost cost;
    struct estimates *estimates;
    bool building;
    struct error error;
    size_t fixed_size; // Known even if there was no room for it.
    size_t host_bytes; // What the executable takes, but for its constants.

    unsigned spoilt;  // Batches in a row that have failed.
    uint64_t wait_ns; // From the enqueuing of its last command to its end, when it last ran.
    bool expected;    // It was begun before any job asked for it.
    uint64_t tuned;   // The tuner's generation when it was built.
    struct stage_draft *draft;
    struct task task;
    TAILQ_ENTRY(prepared_stage) link;
};

// A key is the shape of each input in turn, NULL for one left out, followed by the answers so far.
void stage_key_add_input(struct text *key, const struct shape *shape);
struct plan_key stage_key_read(struct arena *arena, const struct text *key, size_t inputs);

// Finds the stage or starts building it; jobs_wake is called for it when that ends. The program
// must outlive the use.
struct prepared_stage *stage_acquire(struct program *program, const struct text *key,
                                     const struct client *client);
// A stage for a batch, if it is built. If not, and it is `wanted`, building starts.
struct prepared_stage *stage_for_batch(struct program *program, const struct text *key,
                                       int64_t slots, const struct client *client, bool wanted);
// Starts building a stage that a job is likely to want soon.
void stage_expect(struct program *program, const struct text *key, const struct client *client);
void stage_release(struct prepared_stage *stage);
// Drops those that are not in use. False if that frees nothing.
bool stages_evict(struct program *program);

// Describes the stage, as chosen by CLD_EXPLAIN_ bits. For any thread.
void stage_explain(const struct program *program, const struct text *key, uint32_t parts,
                   struct text *text, struct error *error);
