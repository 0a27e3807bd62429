// Turns the data that a caller binds into the operands of a request, in three steps: describing
// them, which needs no lock; copying large inputs, which lets go of it; and filling in handles.
#pragma once

#include "client/lib/job.h"

enum operand_role {
    OPERAND_INPUT,
    OPERAND_OUTPUT,
    OPERAND_BOTH,  // It is changed in place.
    OPERAND_SHAPE, // An input of which only the type and shape matter.
};

struct operands {
    cld_job *job; // It gets the errors, and keeps the memory that it needs.
    struct arena arena;
    struct operand *first;
    size_t staged_size; // Of the large host inputs.
};

// An operand of a copy has no name. NULL on failure.
Cld__Operand *operands_add(struct operands *operands, enum operand_role role, const char *name,
                           const cld_data *data);
// Fills a repeated field.
bool operands_add_all(struct operands *operands, enum operand_role role, cld_bindings bindings,
                      Cld__Operand ***field, size_t *count);
// Copies the large host inputs to where the daemon can read them. May let go of the lock.
bool operands_stage(struct operands *operands);
bool operands_resolve(struct operands *operands);
