#include "daemon/base/sanitize.h"

#include <string.h>
#include <sys/param.h>
#include <utf8proc.h>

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
