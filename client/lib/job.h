// A job, from its submission to the reading of its outputs.
//
// It has a handle only while it is under way: once it has ended, the library knows by itself what
// waiting for it means. A job that is freed early stays in the table of handles until it ends.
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
    void *user_data;

    atomic_bool ended; // From then on nothing that callers can see changes, so they need no lock.
    bool claimed;      // cld_next is not to report it.
    bool freed;
    bool awaits_signal;        // An event that has been neither completed nor cancelled.
    TAILQ_ENTRY(cld_job) link; // Among the ended jobs that are not claimed.

    uint32_t origin; // The handle of the program or tensor that the outputs come from.
    struct mapping *staging, *spill; // Pooled buffers, for large inputs and outputs.
    struct mapping *overflow;        // The daemon's, for the outputs that `spill` could not hold.
    struct shared_output *shared_outputs;
    Cld__Completion *completion;
    const cld_device *device;
    cld_result *results;
    size_t result_count;
    cld_launch *launches;
};

struct job_queue {
    TAILQ_HEAD(, cld_job) ended;
    size_t unclaimed_count; // Under way or ended.
};

// Needs no lock. NULL if memory has run out.
cld_job *job_new(cld_client *client, void *user_data);
// Counts a job as under way. Only one that is `for_anyone` can come out of cld_next.
void job_begin(cld_job *job, bool for_anyone);
// Ends a job with the error that it has, if any.
void job_end(cld_job *job);
void job_abandon(cld_job *job);
// `fd` is -1, or came with the completion.
bool job_take_completion(cld_client *client, Cld__Completion **completion, int fd);
// Ends a job whose completion, and all of whose outputs, have come.
void job_conclude(cld_job *job, int fd);
// Sends a Cancel or a Signal, if the job is under way. May let go of the lock.
void job_tell(cld_job *job, Cld__Request *request);
// Waits for the end, whatever signals come. Lets go of the lock.
void job_await(cld_job *job);

// Where the bytes of an output that lies in a region are in this process. NULL if nowhere.
char *results_locate(const cld_job *job, const Cld__Operand *output, size_t bytes);
// Makes the results of a job that succeeded from its completion.
void results_collect(cld_job *job, int fd);
