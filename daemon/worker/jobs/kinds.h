// The table of the kinds of job.
#pragma once

#include "cld.pb-c.h"
#include "daemon/worker/jobs/kind.h"

// Never NULL: an order without known work gets a kind whose jobs fail.
const struct job_kind *job_kind_of(const Cld__Submit *submit);
