// Reads an INI file as people really save and type one.
#pragma once

#include "daemon/base/error.h"
#include "daemon/base/memory.h"

struct ini_line {
    int number;
    const char *section, *name;
    const char *value; // Without quotes or a comment. It lives in the arena.
};

// Sets the error if the line is wrong, and need not say where that is.
typedef bool ini_line_handler(void *context, const struct ini_line *line, struct error *error);

// Stops at the first mistake, and names its line.
bool ini_file_read(const char *path, struct arena *arena, ini_line_handler *handler, void *context,
                   struct error *error);
