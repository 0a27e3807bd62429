// Joins the inputs of a batch's members into the slots of its plan, and splits its results.
#pragma once

#include "daemon/worker/scheduling/batch_window.h"

// The outputs that are to be copied out of their slots once the slots have been read back.
struct deliveries {
    LIST(struct delivery) list;
};

// Whether each of a job's results, as its own plan has them, lies within a slot of the batch's.
bool batch_data_fits(const struct job *member, const struct cached_plan *batch_plan);
// Lists the batch's commands. Sets their workspace's error on failure.
void batch_data_bind(struct commands *commands, struct cached_plan *plan,
                     struct job *const *members, size_t count, struct deliveries *deliveries);
// Once the commands are done.
void batch_data_deliver(const struct deliveries *deliveries);
