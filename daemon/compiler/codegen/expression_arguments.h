// The arguments of a group's expression. Each says where its value is found, so that another group
// of the same form can pass its own values to the same text.
#pragma once

#include "daemon/compiler/codegen/writer.h"

enum { OF_STORE = -1 }; // In place of the index of a term.

struct expression_argument {
    enum {
        ARGUMENT_SIZE,     // Of the domain, along `axis`.
        ARGUMENT_STRIDE,   // Of the term's access or of the store, along `axis`.
        ARGUMENT_LOAD,     // The buffer that the term loads from.
        ARGUMENT_POSITION, // The first position that the term gives.
        ARGUMENT_SCALAR,   // The term's one number.
        ARGUMENT_IDENTITY, // What the term's reduction starts from.
        ARGUMENT_TABLE,    // These three are of a gather.
        ARGUMENT_LAST_INDEX,
        ARGUMENT_STEP,
        ARGUMENT_CHECK, // The number of the term's check of indices.
        ARGUMENT_HEADER,
        ARGUMENT_RESULT,
    } kind;
    const char *name; // The header and the result have names of their own.
    int term, axis;
};

typedef LIST(struct expression_argument) expression_arguments;

// Passes the value that the writer's group has for the argument. Returns its name.
const char *pass_expression_argument(struct writer *writer,
                                     const struct expression_argument *argument);
