// One emission of a body: the values that its names stand for this time.
#pragma once

#include "client/onnx/body.h"

// A node that calls a function.
struct call {
    const Onnx__Function *function;
    const struct step *step;
    struct scope *caller;
};

struct scope {
    struct body *body;
    struct scope *outer;     // Where the names that the body lacks come from, or NULL.
    const struct call *call; // Whose function the body is, or is a part of. NULL outside functions.
    cld_value *values;       // By definition.
};

// The caller has set the other members.
bool scope_init(struct reader *reader, struct scope *scope);
void scope_deinit(struct scope *scope);
// Does nothing for an empty name.
void scope_set(struct scope *scope, const char *name, cld_value value);
// CLD_NONE for what is omitted, and on failure.
cld_value scope_get(struct reader *reader, struct scope *scope, const char *name);

// Adds those inputs of the scope's graph that have no value yet.
void scope_add_inputs(struct reader *reader, struct scope *scope);
void scope_add_outputs(struct reader *reader, struct scope *scope);
