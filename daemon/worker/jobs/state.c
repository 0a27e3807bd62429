#include "daemon/worker/jobs/state.h"

#define TO(state) (1U << JOB_##state)
// A job that has been checked goes to the first of these whose condition it lacks.
#define TOWARD_READY (TO(AWAITING_PLAN) | TO(AWAITING_MEMORY) | TO(OVERTAKEN) | TO(READY))

// A kind that gives the device no work is DONE where another would be READY.
static const unsigned transitions[JOB_STATE_COUNT] = {
    [JOB_HELD] = TO(AWAITING_PROGRAM) | TO(FAILING),
    [JOB_AWAITING_PROGRAM] = TO(AWAITING_LOCKS) | TO(FAILING),
    [JOB_AWAITING_LOCKS] = TO(AWAITING_TASK) | TOWARD_READY | TO(DONE) | TO(FAILING),

    [JOB_AWAITING_TASK] = TOWARD_READY | TO(DONE) | TO(FAILING),
    [JOB_AWAITING_PLAN] = TOWARD_READY | TO(DONE) | TO(FAILING),
    [JOB_AWAITING_MEMORY] = TOWARD_READY | TO(DONE) | TO(FAILING),
    [JOB_OVERTAKEN] = TOWARD_READY | TO(DONE) | TO(FAILING),

    [JOB_READY] = TO(RUNNING) | TO(BATCHED) | TO(AWAITING_MEMORY) | TO(OVERTAKEN) | TO(FAILING),
    [JOB_RUNNING] = TO(BETWEEN_STAGES) | TO(DRAINING) | TO(FAILING),
    [JOB_BETWEEN_STAGES] = TOWARD_READY | TO(FAILING),
    [JOB_DRAINING] = TO(DONE),

    // The members of a batch that has failed run again, each by itself.
    [JOB_BATCHED] = TO(BATCH_DRAINING) | TO(AWAITING_PLAN),
    [JOB_BATCH_DRAINING] = TO(DONE) | TO(AWAITING_PLAN),

    [JOB_FAILING] = TO(DONE),
};

bool job_state_may_follow(enum job_state next, enum job_state present) {
    return transitions[present] & 1U << next;
}
