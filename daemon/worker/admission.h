// Lets a job onto the device only if its planned peak memory fits its account's quota and the
// device, less the reserve for other clients. A job that fits only later waits, and holds no stage
// meanwhile.
//
// Those that wait keep their order within an account, and the one that waits for other accounts to
// make room goes before all others, so it cannot starve. A higher class may pass, and so may a job
// that is too small to be in its way.
#pragma once

#include "daemon/worker/job.h"

// Before a job takes a stage: true if it has to wait behind others.
bool admission_defers(struct job *job);
// For a job whose stage could not be built: true if it will try again, now or later.
bool admission_retry(struct job *job);
// Before its first slice of a stage. If this is false, the job waits or has failed.
bool admission_grant(struct job *job);

// The bytes that a job would be charged for its stage.
size_t admission_need(const struct job *job);
// Whether a job could be granted `need` at once.
bool admission_is_free(const struct job *job, size_t need);
// The bytes of the device that can be had without evicting anything.
size_t device_room(const struct worker *worker);
// Sets what the job is charged.
void admission_charge(struct job *job, size_t size);

// For a job that has not started, and now waits for something else.
void admission_withdraw(struct job *job);
void admission_end_stage(struct job *job);
void admission_leave(struct job *job);
// Memory may have come free.
void admission_wake(struct worker *worker);
