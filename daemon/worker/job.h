// A job's way from its order to its one completion.
//
// It waits for its predecessors, for its turn at each of its tensors and for its program. Then, for
// each stage, it waits for an executable and is fed to the device in slices by the scheduler. It
// gives up its turns as soon as its last command is enqueued, since the queue keeps the order.
#pragma once

#include "daemon/worker/objects.h"
#include "daemon/worker/profile.h"
#include "daemon/worker/stages.h"

// A place in the line for a tensor.
struct claim {
    struct job *job;
    struct resident *resident;
    TAILQ_ENTRY(claim) link;
};

// An input or output.
struct operand {
    const Cld__Operand *wire; // NULL for an input left out, or an output that goes to the host.
    const char *name;
    struct resident *resident;
    struct share *share;
    cld_type type;
    struct shape shape;
    size_t size;
    char *host;          // Where it is or will be on the host, if anywhere.
    struct block *block; // What an output's tensor will hold.
    Cld__Region region;  // Where a large output was put.
};

struct job {
    struct worker *worker;
    struct client *client; // NULL once it has left.
    Cld__Order *order;
    const Cld__Submit *submit;
    struct arena arena;
    struct error error;
    uint64_t queued_ns, started_ns;

    bool held, begun, ready, fed;
    const void *awaited; // The program, stage or task that it waits for.
    unsigned slices;     // On the device now.
    LIST(struct claim *) claims;
    LIST(struct share *) shares;
    LIST(struct block *) blocks;

    struct program *program;
    struct operand *given, *inputs, *outputs; // As they came, and then by port.
    size_t given_count, input_count, output_count;
    struct share *spill;
    int overflow_fd; // A memfd for large outputs that the spill region has no room for.
    char *overflow;
    size_t overflow_size;

    struct text key;
    struct prepared_stage *stage;
    bool stage_bound;
    size_t next_launch;
    LIST(struct place) values;
    struct bindings bindings;
    struct block *scratch;
    struct slab slab;
    struct job_header *header; // As read back, if the plan has checks.
    char *answer;

    struct profile profile;
    struct text explanation;
    struct error explanation_error;
    struct task task;
    TAILQ_ENTRY(job) link, ready_link, wake_link;
    bool woken;
};

// Takes the order.
void job_submit(struct worker *worker, struct client *client, Cld__Order *taken);
void job_resume(struct job *job);
void job_abort(struct job *job, const char *message);

// Lets the jobs that wait for `awaited` go on.
void jobs_wake(struct worker *worker, const void *awaited);
void jobs_abandon(struct worker *worker, struct client *client);
// Moves every job that can move, as far as it can. Nothing else ends a job.
void jobs_advance(struct worker *worker);

// For the scheduler. Enqueues about `seconds` of work; false once the job has no more for now.
bool job_feed(struct job *job, double seconds);
// Whether what has been enqueued for it is likely to take only a moment more.
bool job_ends_soon(const struct job *job);
void job_slice_done(struct job *job, uint64_t wait_ns);
