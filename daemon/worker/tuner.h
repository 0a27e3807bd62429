// Decides `matmul = auto` by timing CLBlast against cld's own kernel.
//
// A kind of product that has not been timed gets cld's kernel, and is timed when the worker is next
// idle, so no job waits for CLBlast. Verdicts are kept in the disk cache. A CPU is never timed:
// its driver compiles under one lock, which CLBlast would hold for seconds while jobs wait.
#pragma once

#include "daemon/worker/state.h"

enum { TUNER_OWNER = 0 }; // Of tasks. No client has this number.

struct tuner *tuner_new(struct worker *worker);
void tuner_free(struct tuner *tuner);

// For compile_options, from any thread.
bool tuner_prefers_clblast(void *tuner, const struct product_kind *kind);
// Changes whenever CLBlast wins a kind, and so plans made earlier could be better.
uint64_t tuner_generation(const struct tuner *tuner);

bool tuner_has_work(struct tuner *tuner);
// Starts timing one kind.
void tuner_work(struct tuner *tuner);
