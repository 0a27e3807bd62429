// The states of a job, from its order to its one completion.
//
//     HELD -> AWAITING_PROGRAM -> AWAITING_LOCKS
//                                       | its operands are checked
//                                       v
//           +-------> AWAITING_TASK, AWAITING_PLAN, AWAITING_MEMORY, OVERTAKEN <-------+
//           |                           |    ^                                         |
//           |                           v    | no memory, or overtaken                 | the batch
//     BETWEEN_STAGES <--- RUNNING <---- READY ----> BATCHED ----> BATCH_DRAINING ------+ failed
//                            |                                          |
//                            v                                          v
//                         DRAINING ---------------> DONE <--------------+
//                                                    ^
//     an error, in any state outside a batch --> FAILING
//
// A job skips the states in which it has nothing to wait for. state.c has every transition, and
// job_enter is the one function that makes them. lifecycle.c has what a job does in each state.
#pragma once

#include <stdbool.h>

enum job_state {
    JOB_HELD,             // The server has yet to say that its predecessors have succeeded.
    JOB_AWAITING_PROGRAM, // Its program is loading.
    JOB_AWAITING_LOCKS,   // Earlier jobs use its tensors.

    JOB_AWAITING_TASK,   // Its kind does slow work for it on another thread.
    JOB_AWAITING_PLAN,   // The plan of its next stage is being built.
    JOB_AWAITING_MEMORY, // It does not fit its quota or the device yet.
    JOB_OVERTAKEN,       // Another account's job took its locks before it had started.

    JOB_READY,          // It is in its client's run queue.
    JOB_RUNNING,        // It is still in the run queue, and some of its commands are enqueued.
    JOB_BETWEEN_STAGES, // A whole stage is enqueued, and the next depends on the result.
    JOB_DRAINING,       // All its commands are enqueued. It is too late to abort it.

    JOB_BATCHED,        // It is a member of a batch.
    JOB_BATCH_DRAINING, // All of the batch's commands are enqueued.

    JOB_FAILING, // It has an error, and waits for its slices to leave the device.
    JOB_DONE,    // Its completion is about to be sent.
    JOB_STATE_COUNT,
};

bool job_state_may_follow(enum job_state next, enum job_state present);
