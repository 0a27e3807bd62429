// One launch of a client's own kernel: as a job, or at the end of a stage of a graph.
#pragma once

#include "daemon/worker/job.h"

void call_match(struct job *job);
void call_bind(struct job *job);
// Both of those for the stage's call, once the stage's results have their places.
void call_bind_in_graph(struct job *job);
void call_launch(struct job *job, struct queue *queue);

// Whether the job's next slice may print.
bool call_prints(const struct job *job);
