// Chooses the members of a batch. A batch forms from the jobs that are in the batch window when the
// turn of one of them comes, and only if its plan is built.
#pragma once

#include "daemon/worker/scheduling/batch.h"

// An admitted batch of `first` and other jobs of its window, or NULL.
struct batch *batch_form(struct admission *admission, struct job *first);
