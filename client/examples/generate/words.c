#include "words.h"

#include <string.h>
#include <utf8proc.h>

enum kind { LETTER, NUMBER, BLANK, SYMBOL };

struct character {
    enum kind kind;
    size_t size;
};

static enum kind kind_of(int32_t point) {
    enum { NEXT_LINE = 0x85 };
    utf8proc_category_t category = utf8proc_category(point);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) return LETTER;
    if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO) return NUMBER;
    if (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP) return BLANK;
    return (point >= '\t' && point <= '\r') || point == NEXT_LINE ? BLANK : SYMBOL;
}

static struct character character_at(const char *text, const char *end) {
    int32_t point;
    ssize_t size = utf8proc_iterate((const uint8_t *)text, end - text, &point);
    if (size < 0) return (struct character){SYMBOL, 1};
    return (struct character){kind_of(point), (size_t)size};
}

static const char *contraction_end(const char *text, const char *end) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", NULL};
    for (const char *const *contraction = contractions; *contraction; contraction++) {
        size_t size = strlen(*contraction);
        if (size <= (size_t)(end - text) && !memcmp(text, *contraction, size)) return text + size;
    }
    return NULL;
}

const char *word_end(const char *text, const char *end) {
    const char *next = contraction_end(text, end);
    if (next) return next;

    next = text + (*text == ' ' && text + 1 < end);
    enum kind kind = character_at(next, end).kind;
    for (const char *last = text; next < end;) {
        struct character character = character_at(next, end);
        // A run of blanks leaves its last one to the word that follows.
        if (character.kind != kind) return kind == BLANK && last > text ? last : next;
        last = next;
        next += character.size;
    }
    return end;
}
