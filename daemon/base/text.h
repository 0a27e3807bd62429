// Strings, and above all a growing one: a `struct text`, which starts as {0}.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "daemon/base/sanitize.h"

struct text {
    char *characters;
    size_t length, capacity;
};

void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Adds strings up to a NULL, several times as fast as text_add does.
void text_add_all(struct text *text, const char *const *strings);
#define TEXT_ADD_ALL(text, ...) text_add_all(text, (const char *const[]){__VA_ARGS__, NULL})
void text_add_bytes(struct text *text, const void *bytes, size_t size);
// Never NULL. Valid until the text changes.
const char *text_string(const struct text *text);
void text_deinit(struct text *text);

// The length of the longest start of `string` that has at most `most` bytes, and ends between two
// UTF-8 characters. A protobuf library may refuse a whole reply that has half a character.
int clipped_length(const char *string, size_t most);
// The two arguments with which "%.*s" prints that start.
#define CLIPPED(string, most) clipped_length(string, most), (string)

static inline bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}
