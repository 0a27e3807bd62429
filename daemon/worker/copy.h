// Jobs that copy or fill.
#pragma once

#include "daemon/worker/job.h"

void copy_match(struct job *job);
void copy_bind(struct job *job);
