// One input or output of a job: a resident tensor or a view of one, shared memory, or bytes in a
// message.
#pragma once

#include "daemon/worker/execution/view.h"
#include "daemon/worker/memory/resident.h"

struct operand {
    const Cld__Operand *wire; // NULL for an input left out, or an output that goes to the host.
    const char *name;
    struct claim *claim; // If it is a tensor, or a view of one.

    // At most one of these three is set.
    struct resident *resident;    // A whole tensor that is not mapped.
    struct shared_memory *shared; // A region, or a whole mapped tensor.
    struct view *view;

    cld_type type;
    struct shape shape;
    size_t size;
    char *host;          // Where it is or will be on the host, if anywhere.
    struct block *block; // What an output's tensor will hold.
    Cld__Region region;  // Where a large output was put.
};

// Whether the input's elements came in the job's own frame.
static inline bool operand_is_inline(const struct operand *input) {
    return input->host && !input->shared;
}

enum operand_use {
    OPERAND_INPUT,
    OPERAND_OUTPUT,
    OPERAND_SHAPE_ONLY, // An input whose elements are not needed, and may be missing.
};

// Learns the operand's type, shape and host address from its `wire`. Messages call it `what`.
bool operand_inspect(struct operand *operand, enum operand_use use, const char *what,
                     struct error *error);
bool operands_overlap(const struct operand *a, const struct operand *b);
