// Describes how a program would run, for `cldctl explain`.
#pragma once

#include "daemon/worker/programs/program.h"

// Describes the first stage for these inputs. `parts` has CLD_EXPLAIN_ bits. For any thread.
void program_explain(const struct program *program, const struct text *key, uint32_t parts,
                     struct text *text, struct error *error);
