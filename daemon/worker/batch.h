// Runs waiting jobs of one program as one job, each in a slot of its own (see graph/batch.h).
//
// A batch forms from whatever has gathered when a job's turn comes, and only if its plan is built.
// Each member has been planned alone too, which has checked its shapes and tells those of its
// outputs. If the batch fails, every member runs again by itself.
#pragma once

#include "daemon/worker/job.h"

enum { MAX_MEMBERS = 64 };

struct crew {
    size_t count;
    struct member {
        struct job *job;
        size_t need;        // Of its quota.
    } members[MAX_MEMBERS]; // By slot. The plan may have a few slots more.
    LIST(struct delivery) deliveries;
};

// batch.c

// Whether a ready job is of a kind that can be a member.
bool batch_can_take(const struct job *job);
// A batch of `first` and others that wait, which has been admitted; or NULL. The members are still
// ready, and are to be withdrawn.
struct job *batch_form(struct job *first, const struct fairness *fairness);
// Whether any member still waits for its result.
bool batch_is_wanted(const struct job *batch);
// Once all its work is on the device.
void batch_commit(struct job *batch);
// Once that is done, or it has failed.
void batch_disband(struct job *batch);

// batch_data.c

// Whether each of a member's results, as it has them alone, lies within its slot of the batch's.
bool member_fits(const struct job *member, const struct prepared_stage *batch_stage);
// As stage_bind.
void batch_bind(struct job *batch);
// Hands out what was read back for the members.
void batch_deliver(const struct job *batch);
