// Jobs of one program that run as one list of commands, each job in a slot of its own (see
// compiler/transforms). batch_former.h chooses the members.
//
// Each member has been planned alone too, which has checked its shapes and gives the shapes of its
// outputs. If the batch fails, every member runs again by itself.
#pragma once

#include "daemon/worker/scheduling/admission.h"
#include "daemon/worker/scheduling/batch_data.h"

struct batch {
    struct admission *admission;
    struct job *members[MAX_BATCH_SIZE]; // By slot. The plan may have a few slots more.
    size_t count;
    struct cached_plan *plan;

    struct arena arena;
    struct error error;
    struct workspace workspace;
    struct commands commands;
    struct deliveries deliveries;
};

// Takes the use of the plan, and binds it. The members must be READY, and become BATCHED. The batch
// takes the first member's place in its run queue.
struct batch *batch_new(struct admission *admission, struct job *const *members, size_t count,
                        struct cached_plan *plan);
// Takes the batch out of its run queue, once it has no more commands to enqueue.
void batch_drain(struct batch *batch);
// Call it when a member is woken. Ends and frees a batch that is done, that has failed, or whose
// members have all been aborted. The members are then woken again.
void batch_advance(struct batch *batch);
