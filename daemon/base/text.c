#include "daemon/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/recycle.h"

enum { FIRST_CAPACITY = 512 };

static struct recycler short_texts;

void text_reserve(struct text *text, size_t more) {
    if (text->length + more < text->capacity) return;
    if (!text->characters && more < FIRST_CAPACITY) {
        *text = (struct text){allocate_recycled(&short_texts, FIRST_CAPACITY), 0, FIRST_CAPACITY};
        return;
    }
    text->capacity = 2 * (text->length + more) + 256;
    text->characters = reallocate(text->characters, text->capacity, 1);
}

void text_add(struct text *text, const char *format, ...) {
    for (size_t length = 0;;) {
        text_reserve(text, length);
        size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        length = (size_t)vsnprintf(text->characters + text->length, room, format, arguments);
        va_end(arguments);
        if (length >= room) continue;
        text->length += length;
        return;
    }
}

const char *text_string(const struct text *text) { return text->length ? text->characters : ""; }

void text_deinit(struct text *text) {
    if (text->capacity == FIRST_CAPACITY)
        recycler_give(&short_texts, text->characters, FIRST_CAPACITY);
    else free(text->characters);
    *text = (struct text){0};
}

int clipped_length(const char *string, size_t most) {
    size_t length = strnlen(string, most);
    while (length && (string[length] & 0xC0) == 0x80) length--;
    return (int)length;
}
