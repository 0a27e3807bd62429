// Turns the data that a caller binds into the operands of a request, in three steps: operands_add
// describes them, without the lock; operands_stage copies large inputs, and may release the lock;
// and operands_resolve fills in handles.
#pragma once

#include "client/lib/job.h"

enum operand_role {
    OPERAND_INPUT,
    OPERAND_OUTPUT,
    OPERAND_BOTH,  // An operand that is changed in place.
    OPERAND_SHAPE, // An input of which only the type and shape matter.
};

struct operands {
    cld_job *job; // The job gets the errors, and keeps the memory that it needs.
    struct arena arena;
    struct operand *first;
    size_t staged_size; // The bytes that the large host inputs take in the staging buffer.
};

// Describes one operand. `name` is NULL for a side of a copy. NULL on failure.
Cld__Operand *operands_add(struct operands *operands, enum operand_role role, const char *name,
                           const cld_data *data);
// Describes each binding, in a repeated field of a request.
bool operands_add_all(struct operands *operands, enum operand_role role, cld_bindings bindings,
                      Cld__Operand ***field, size_t *count);
// Copies the large host inputs to where the daemon can read them. May release the lock.
bool operands_stage(struct operands *operands);
bool operands_resolve(struct operands *operands);
