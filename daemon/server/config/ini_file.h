// Reads an INI file as people really save and type one. All of its text is a title, a setting, a
// comment or a mistake: nothing is dropped. inih is not used, since it discards what follows a
// title, cuts titles short, and ends a value at a semicolon inside quotes.
#pragma once

#include "daemon/base/allocate.h"
#include "daemon/base/error.h"

// A section's title, or a setting. Its strings belong to the arena given to ini_file_read.
struct ini_line {
    int number;
    const char *section;
    const char *name, *value; // NULL for a title. The value has no quotes and no comment.
    bool quoted;
};

// Sets the error if the line is wrong. ini_file_read adds the file and the line number.
typedef bool ini_line_handler(void *context, const struct ini_line *line, struct error *error);

// Stops at the first mistake, and names its line.
bool ini_file_read(const char *path, struct arena *arena, ini_line_handler *handler, void *context,
                   struct error *error);

// The text without its quotes, straight or curly. NULL unless one pair encloses all of it.
char *ini_unquote(struct arena *arena, const char *text);
