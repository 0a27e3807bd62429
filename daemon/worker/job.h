// A job's way from its order to its one completion.
//
// It waits for its predecessors, for its turn at each of its tensors and for its program. Then, for
// each stage, it waits for an executable and for memory, and is fed to the device in slices by the
// scheduler. It gives up its turns as soon as its last command is enqueued, since all jobs with
// tensors share one lane, which keeps the order. Two kinds of job keep them to their end: one that
// updates a tensor and may yet meet a bad index, and one with a mapped tensor, since a driver may
// read host memory out of order.
#pragma once

#include "daemon/device/module.h"
#include "daemon/worker/lease.h"
#include "daemon/worker/profile.h"
#include "daemon/worker/stages.h"
#include "daemon/worker/view.h"

// A place in the line for a tensor.
struct claim {
    struct job *job;
    struct resident *resident;
    struct receipt *receipt;
    struct place place; // Of all of the tensor, once a view has needed it.
    bool goes_back;     // That is a copy of a mapped tensor, and will be downloaded.
    bool is_read;       // It is among the job's inputs.
    bool writes;
    bool has_snapshot;      // It reads the tensor as it was before another account's write.
    struct block *snapshot; // NULL for zeros.
    struct receipt *snapshot_receipt;
    TAILQ_ENTRY(claim) link;
};

// Where a job stands in the lines for its tensors. See turns.c.
struct turns {
    bool taken, stalled;
    uint64_t since_ns, due_ns; // While it waits for another account's job.
    TAILQ_ENTRY(job) link;
};

// An input or output.
struct operand {
    const Cld__Operand *wire; // NULL for an input left out, or an output that goes to the host.
    const char *name;
    struct claim *claim; // If it is a tensor, or a part of one. At most one of the next three.
    struct resident *resident; // All of a tensor that is not mapped.
    struct share *share;       // A region, or all of a mapped tensor.
    struct view *view;
    cld_type type;
    struct shape shape;
    size_t size;
    char *host;          // Where it is or will be on the host, if anywhere.
    struct block *block; // What an output's tensor will hold.
    Cld__Region region;  // Where a large output was put.
};

struct transfer {
    struct place place;
    char *host;
    size_t size;
    bool direct; // The device reaches that host memory by itself.
};

typedef LIST(struct transfer) transfer_list;

// A copy on the device.
struct move {
    struct place to, from; // With nothing to come from, it repeats `pattern`, or else zeros.
    size_t size;
    const struct view *view; // Picks the elements of `from` or, with `scatter`, of `to`.
    bool scatter;
    const struct operand *pattern;
};

typedef LIST(struct move) move_list;

// The filling of a new block for a tensor: with zeros, or with the contents of the `old` one.
struct renewal {
    struct move move;
    struct claim *claim;
    struct block *old, *block;
};

// One stage, or a job that has none, on its way through the device. Its steps are the renewals, the
// uploads, the moves before, the launches, a kernel or routine of the client's, the moves after,
// the downloads.
struct run {
    bool bound;
    struct bindings bindings;
    struct block *scratch;
    struct memory *parcel; // Holds the small arguments of a call, side by side.
    LIST(struct renewal) renewals;
    transfer_list uploads, downloads;
    move_list before, after;
    struct kernel_call *call;
    struct blas *routine;
    size_t step, part;           // The next step, and the bytes, groups or other pieces done of it.
    struct estimates *estimates; // Of the routine.
    struct job_header *header;   // As read back, if the plan has checks.
    char *answer;
};

// A client's job, or a batch of them, which has no order and works in the name of its first member.
struct job {
    struct worker *worker;
    struct client *client;
    Cld__Order *order, *supply;
    const Cld__Submit *submit;
    struct arena arena;
    struct error error;
    int class;
    uint64_t queued_ns, started_ns, deadline_ns, device_ns;

    bool held, begun, ready, fed, gave_up_turns;
    bool maps;           // One of its tensors is mapped.
    const void *awaited; // The lease, stage, task or batch that it waits for.
    unsigned slices;     // On the device now.
    LIST(struct claim *) claims;
    struct turns turns;
    LIST(struct share *) shares;
    LIST(struct block *) blocks;
    LIST(struct resource *) resources;
    LIST(struct memory *) wraps; // Of parts of its slab.
    size_t hidden_bytes;         // That the driver or CLBlast will take, for a job with no stage.

    size_t charged, kept; // Bytes of its account's quota, and the part that outlasts this stage.
    size_t order_bytes, promised_bytes, committed_bytes; // Of host memory. See pressure.h.
    bool cramped;     // It waits for memory, or did and is trying again.
    unsigned retried; // After there was no room to build its stage.

    struct lease *lease;
    struct program *program;                  // Once it has begun, if it has stages.
    struct operand *given, *inputs, *outputs; // As they came, and then by port.
    size_t given_count, input_count, output_count;
    bool outputs_placed;
    struct share *spill;
    int overflow_fd; // A memfd for large outputs that the spill region has no room for.
    char *overflow;
    size_t overflow_size;

    struct text key;
    struct prepared_stage *stage;
    LIST(struct place) values;
    struct run run;
    struct slab slab;

    struct job *batch; // That it is a member of.
    struct crew *crew; // The members, if it is a batch.
    bool alone, batchable;
    bool suspect; // It may be what brought the last worker down.
    uint32_t batch_size;

    bool profiled;
    struct profile profile;
    struct text text; // An explanation, or what its kernels printed.
    struct error task_error;
    struct task task;
    TAILQ_ENTRY(job) link, ready_link, batchable_link, cramped_link, deadline_link, wake_link;
    bool woken;
};

struct job *job_new(struct client *client, int class);
// These two take the order.
void job_submit(struct client *client, Cld__Order *taken);
void job_supply(struct job *job, Cld__Order *taken, int fd);
void job_resume(struct job *job);
// Does nothing once all its work is on the device.
void job_abort(struct job *job, cld_status status, const char *message);

// Counts time on the device, and aborts a job that has had too much.
void job_add_time(struct job *job, uint64_t device_ns);
// The job waits while `run` does slow work for it, and then takes on `task_error`.
void job_start_task(struct job *job, void (*run)(struct task *task));
// It will be looked at again.
void job_wake(struct job *job);
// Lets the jobs that wait for `awaited` go on.
void jobs_wake(struct worker *worker, const void *awaited);
// Aborts the jobs whose deadline has passed. Returns the next deadline, or 0.
uint64_t jobs_expire(struct worker *worker, uint64_t now);
// Moves every job that can move, as far as it can. Nothing else ends a job.
void jobs_advance(struct worker *worker);
