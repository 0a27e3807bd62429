// Reads an INI file as people really save and type one. All of its text is a title, a setting, a
// comment or a mistake: nothing is dropped. inih does not serve, since it discards what follows a
// title, cuts titles short, and ends a value at a semicolon inside quotes.
#pragma once

#include "daemon/base/allocate.h"
#include "daemon/base/error.h"

// A section's title, or a setting. The texts live in the arena.
struct ini_line {
    int number;
    const char *section;
    const char *name, *value; // NULL for a title. The value has no quotes and no comment.
    bool quoted;
};

// Sets the error if the line is wrong, and need not say where that is.
typedef bool ini_line_handler(void *context, const struct ini_line *line, struct error *error);

// Stops at the first mistake, and names its line.
bool ini_file_read(const char *path, struct arena *arena, ini_line_handler *handler, void *context,
                   struct error *error);

// Takes the quotes, straight or curly, off a text that is all in one pair. Otherwise NULL.
char *ini_unquote(struct arena *arena, const char *text);
