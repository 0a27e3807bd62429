// Divides the nodes that cld can run into pieces, each of which becomes one program.
#pragma once

#include "client/onnxruntime/support.h"

struct pieces {
    struct nodes *items; // None is empty.
    size_t count;
};

// Takes the nodes that have no `refusal` and no provider, and refuses any that fit in no piece.
struct pieces partition(struct scratch *scratch, const struct daemon *daemon, struct graph *graph);
