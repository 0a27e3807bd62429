// Decides `matmul = auto` by timing the candidates for a product: each size of tile, and CLBlast.
//
// A kind of product that has not been timed gets the default, so no job waits. Its trials take
// turns on the device in the lowest class (reservations.h). Choices are kept in the disk cache. A
// CPU is never timed, since it has one tile.
#pragma once

#include "daemon/worker/state.h"

struct tuner *tuner_new(struct worker *worker);
void tuner_free(struct tuner *tuner);

// For compile_options, with the tuner as the context. From any thread.
int tuner_choice(void *context, const struct product_kind *kind);
// Changes whenever defaults have been beaten, and so plans made earlier could be better.
uint64_t tuner_generation(const struct tuner *tuner);

// The kinds that are still to be timed.
size_t tuner_backlog(struct tuner *tuner);
// Times kinds, one after another, until none is left.
void tuner_work(struct tuner *tuner);
