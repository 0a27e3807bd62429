// A growing string. It starts as {0}.
#pragma once

#include <stddef.h>

struct text {
    char *characters;
    size_t length, capacity;
};

void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_add_bytes(struct text *text, const void *bytes, size_t size);
// Never NULL. Valid until the text changes.
const char *text_string(const struct text *text);
void text_deinit(struct text *text);
