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
// Makes room for `more` bytes and a NUL.
void text_reserve(struct text *text, size_t more);

static inline void text_add_bytes(struct text *text, const void *bytes, size_t size) {
    if (text->length + size >= text->capacity) text_reserve(text, size);
    char *end = text->characters + text->length;
    text->length += size;
    if (size) memcpy(end, bytes, size);
    end[size] = 0;
}

// It is unrolled at each call, so that the compiler knows the lengths of the literals.
static inline __attribute__((always_inline)) void
text_add_all(struct text *text, const char *const *strings, size_t count) {
#pragma GCC unroll 16
    for (size_t i = 0; i < count; i++) text_add_bytes(text, strings[i], strlen(strings[i]));
}

// Adds strings, many times as fast as text_add does.
#define TEXT_ADD_ALL(text, ...)                                                                    \
    text_add_all(text, (const char *const[]){__VA_ARGS__},                                         \
                 sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))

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
