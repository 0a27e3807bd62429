// Describes how a program would run, for `cldctl explain`.
#pragma once

#include "daemon/compiler/passes/pipeline.h"
#include "daemon/worker/programs/program.h"

// Finds the compiler pass that a client has named. Otherwise NULL, with an error that lists the
// passes.
const struct pass *explain_find_pass(const char *name, struct error *error);
// Describes the first stage for these inputs. `parts` has CLD_EXPLAIN_ bits. The graph is shown as
// the pass `after` leaves it or, for NULL, in its final form. For any thread.
// `bucket_key` is that of the bucket which the job would try first, or is empty.
void program_explain(const struct program *program, const struct text *key,
                     const struct text *bucket_key, uint32_t parts, const struct pass *after,
                     struct text *text, struct error *error);
