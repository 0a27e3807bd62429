#include "daemon/server/objects/program_object.h"

static void clear(struct object *object) {
    struct program_object *program = (struct program_object *)object;
    stored_program_unref(program->stored);
    program->stored = NULL;
}

const struct object_class program_class = {"a program", sizeof(struct program_object), clear};
