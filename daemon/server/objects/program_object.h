// A client's handle to a program, which it has loaded or has opened by name.
#pragma once

#include "daemon/server/objects/object.h"
#include "daemon/server/objects/stored_program.h"

struct program_object {
    struct object head;
    struct stored_program *stored; // NULL once the program has failed.
    bool opened_by_name;           // The client has not seen the constants, and may not.
};

extern const struct object_class program_class;

static inline struct program_object *as_program(struct object *object) {
    return object_cast(object, OBJECT_PROGRAM);
}
