// A job, from its submission to the reading of its outputs.
//
// A job has a handle only while it is under way: once it has ended, the library itself resolves any
// `after` that names it. A job that is freed early stays in the table of handles until it ends.
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "cld.pb-c.h"
#include "client/lib/arena.h"
#include "client/lib/memory.h"

// An output that was sent to the caller's shared memory.
struct shared_output {
    struct shared_output *next;
    const char *name; // NULL for the one output of a copy.
    struct mapping *mapping;
    size_t offset, size;
};

struct cld_job {
    struct remote remote;
    struct error error;
    cld_client *client;
    struct arena arena;
    struct arena_room room;
    void *user_data;

    // Once the job has ended, nothing that callers can see changes, so accessors need no lock.
    atomic_bool ended;
    bool claimed; // cld_next must not report the job.
    bool freed;
    bool awaits_signal;        // An event that has been neither completed nor cancelled.
    TAILQ_ENTRY(cld_job) link; // Among the ended jobs that are not claimed.

    uint32_t origin; // The handle of the program or tensor that the outputs come from.
    struct mapping *staging, *spill; // Pooled buffers, for large inputs and outputs.
    struct mapping *overflow;        // The daemon's memfd, for outputs that `spill` could not hold.
    struct shared_output *shared_outputs;
    struct target *targets;
    Cld__Completion *completion;
    const cld_device *device;
    cld_result *results;
    size_t result_count;
    cld_launch *launches;
    cld_verdict *verdicts; // Until the job ends, each holds the error that its graph came with.
    size_t verdict_count;
};

struct job_queue {
    TAILQ_HEAD(, cld_job) ended;
    size_t unclaimed_count; // Jobs that cld_next has yet to report, whether under way or ended.
};

// Is called without the lock. NULL if memory has run out.
cld_job *job_new(cld_client *client, void *user_data);
// Counts a job as under way. cld_next reports it only if it is `reportable`.
void job_begin(cld_job *job, bool reportable);
// Ends a job with the error that it has, if any.
void job_end(cld_job *job);
void job_abandon(cld_job *job);
// Takes ownership of a Completion, unless no job awaits it. `fd` is the frame's descriptor, or -1.
bool job_take_completion(cld_client *client, Cld__Completion **completion, int fd);
// Ends a job whose completion, and all of whose outputs, have come.
void job_conclude(cld_job *job, int fd);
// Sends a Cancel or a Signal, if the job is under way. May release the lock.
void job_send_request(cld_job *job, Cld__Request *request);
// Waits for the job to end, whatever signals come. Releases the lock meanwhile.
void job_await(cld_job *job);

// Where the bytes of an output that lies in a region are in this process. NULL if nowhere.
char *results_locate(const cld_job *job, const Cld__Operand *output, size_t bytes);
// Makes the results of a job that succeeded from its completion.
void results_collect(cld_job *job, int fd);
