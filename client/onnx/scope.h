// A scope maps a body's names to values of the graph. A function has a new scope for each call.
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
    const struct call *call; // The call whose function holds the body. NULL outside functions.
    cld_value *values;       // One for each of the body's definitions.
};

// Allocates `values`. The caller has set the other members.
bool scope_init(struct reader *reader, struct scope *scope);
void scope_deinit(struct scope *scope);
// Does nothing for an empty name.
void scope_set(struct scope *scope, const char *name, cld_value value);
// The value of a name, from this scope or one around it. CLD_NONE for an empty name, and on
// failure.
cld_value scope_get(struct reader *reader, struct scope *scope, const char *name);

// Adds those inputs of the scope's graph that have no value yet.
void scope_add_inputs(struct reader *reader, struct scope *scope);
void scope_add_outputs(struct reader *reader, struct scope *scope);
