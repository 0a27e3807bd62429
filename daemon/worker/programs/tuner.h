// Decides `matmul = auto` by timing the candidates for a product: each tile of its template and
// of that template's challenger, and CLBlast.
//
// A kind of product that has not been timed gets the default, so no job waits. Trials use the
// device in the lowest class. The disk cache keeps the choices. A CPU is never timed, since it has
// one tile.
#pragma once

#include "daemon/worker/programs/self_test.h"

struct tuner *tuner_new(struct side_stream *side_stream, struct self_test *self_test);
void tuner_free(struct tuner *tuner);

// For compile_options, with the tuner as the context. From any thread.
int tuner_choice(void *context, const struct product_kind *kind);
// Changes whenever a default has been beaten, so that plans made earlier could be better.
uint64_t tuner_generation(const struct tuner *tuner);
// Times the kinds that plans have met, one after another, until none is left.
void tuner_work(struct tuner *tuner);
