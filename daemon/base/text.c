#include "daemon/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "daemon/base/allocate.h"

static void reserve(struct text *text, size_t more) {
    if (text->length + more < text->capacity) return;
    text->capacity = 2 * (text->length + more) + 256;
    text->characters = reallocate(text->characters, text->capacity, 1);
}

void text_add(struct text *text, const char *format, ...) {
    for (size_t length = 0;;) {
        reserve(text, length);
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

void text_add_bytes(struct text *text, const void *bytes, size_t size) {
    reserve(text, size);
    if (size) memcpy(text->characters + text->length, bytes, size);
    text->length += size;
    text->characters[text->length] = 0;
}

void text_add_all(struct text *text, const char *const *strings) {
    for (; *strings; strings++) text_add_bytes(text, *strings, strlen(*strings));
}

const char *text_string(const struct text *text) { return text->length ? text->characters : ""; }

void text_deinit(struct text *text) {
    free(text->characters);
    *text = (struct text){0};
}

static bool is_printable(utf8proc_int32_t character) {
    const utf8proc_property_t *property = utf8proc_get_property(character);
    bool changes_direction = property->category == UTF8PROC_CATEGORY_CF &&
                             property->bidi_class != UTF8PROC_BIDI_CLASS_BN;
    return !changes_direction && property->category != UTF8PROC_CATEGORY_CC &&
           property->category != UTF8PROC_CATEGORY_ZL && property->category != UTF8PROC_CATEGORY_ZP;
}

static bool sanitize(char *text, bool keeps_lines) {
    bool was_clean = true;
    char *kept = text;
    for (const char *end = text + strlen(text); text < end;) {
        utf8proc_int32_t character;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text, end - text, &character);
        bool printable = length > 0 && (is_printable(character) ||
                                        (keeps_lines && (*text == '\n' || *text == '\t')));
        if (printable) kept = (char *)memmove(kept, text, length) + length;
        else *kept++ = '?';
        was_clean &= printable;
        text += MAX(length, 1);
    }
    *kept = '\0';
    return was_clean;
}

bool sanitize_line(char *text) { return sanitize(text, false); }

void sanitize_lines(char *text) { sanitize(text, true); }
