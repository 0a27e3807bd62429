// Lets a job onto the device only if its planned peak memory fits its account's quota and the
// device, less the reserve for other clients. A job that will fit later is AWAITING_MEMORY, and
// holds no plan meanwhile.
//
// Waiting jobs keep their order in their account's memory queue. The first job that needs other
// accounts to make room gets precedence over all accounts' jobs, so that it cannot starve. A job of
// a higher class may pass a waiting job, and so may a job that is too small to be in its way.
#pragma once

#include "daemon/worker/scheduling/run_queue.h"

struct admission {
    struct run_queues *queues;
    struct programs *programs;
    struct client_list *clients;
    struct job *precedent; // The job that has precedence, or NULL.
};

// Before a job acquires a plan: true if it has to wait behind other jobs.
bool admission_defers(struct admission *admission, struct job *job);
// For a job whose plan could not be built: true if the job will try again, now or later.
bool admission_retry(struct admission *admission, struct job *job);
// Before the first slice of a job's stage. If this is false, the job waits or has failed.
bool admission_grant(struct admission *admission, struct job *job);
// Whether a job could be granted `need` bytes at once, as a member of a batch.
bool admission_is_immediate(const struct admission *admission, const struct job *job, size_t need);
// Sets the bytes of the device that the job's account is charged for it.
void admission_charge(struct job *job, size_t size);

// For a job that has not started, and now waits for something other than memory.
void admission_withdraw(struct admission *admission, struct job *job);
void admission_end_stage(struct admission *admission, struct job *job);
void admission_end_job(struct admission *admission, struct job *job);
// Memory may have come free, so the first waiting jobs try again.
void admission_wake(struct admission *admission);
