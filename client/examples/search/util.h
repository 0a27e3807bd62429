// Small things that the whole example uses. Like the rest of it, they exit when they fail.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Returns the result of an allocation, or exits if it is NULL.
void *checked(void *memory) __attribute__((returns_nonnull));

// Makes room for one more item in an array that only ever grows by this call.
void *grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));
#define APPEND(items, count, ...)                                                                  \
    ((items) = grow(items, count, sizeof *(items)), (items)[(count)++] = (__VA_ARGS__))

bool is_utf8(const char *text, size_t length);
// A copy that is safe for a terminal: one space for each run of blanks and control characters.
char *printable(const char *text, size_t length);

// The time, on a clock that all processes share.
double seconds_now(void);
