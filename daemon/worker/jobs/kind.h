// What differs between the kinds of job. Each kind has a file, such as copy_job.c, and a row in
// kinds.c. Its steps report failure in the job's error.
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct demand;
struct job;

// The steps are in the order in which they are called.
struct job_kind {
    size_t size;       // Of the kind's own struct, whose first member is a struct job.
    bool first_stream; // Its jobs never run in another stream.

    // At submission: takes references to the job's program, tensors and memory (references.h).
    void (*hold)(struct job *job);
    // Once the program is loaded and the tensors are locked: checks the operands. It may ask for a
    // plan by setting the job's `program` and `plan_key`, and may call job_start_task. NULL for a
    // kind whose jobs are done as soon as they are no longer held.
    void (*check)(struct job *job);

    // These four are for a kind that gives the device work, and are called for each stage.

    // Optional: whether the job could be a member of a batch.
    bool (*can_batch)(const struct job *job);
    // Adds up the device memory that `bind` will take (demand.h).
    void (*demand)(const struct job *job, struct demand *demand);
    // Once that memory is granted: finds a place for each operand, and lists the job's commands.
    void (*bind)(struct job *job);
    // Optional: the commands have run. If the plan was not the last, this advances `plan_key`.
    void (*end_stage)(struct job *job);

    // Optional: whether the job is so quick that the main thread should wait for it. Without this,
    // the latency of its commands' last run decides.
    bool (*is_quick)(const struct job *job);
    // Optional: whether the job's next slice may call printf.
    bool (*prints)(const struct job *job);
    // Optional: frees what the kind's own struct holds outside the job's arena.
    void (*deinit)(struct job *job);
};
