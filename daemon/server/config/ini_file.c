#include "daemon/server/config/ini_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/text.h"

#define BLANKS " \t"

#define mistake(...) error_set(error, CLD_INVALID, __VA_ARGS__)

static char *skip_blanks(const char *text) { return (char *)text + strspn(text, BLANKS); }

static char *trimmed(struct arena *arena, const char *start, const char *end) {
    while (end > start && strchr(BLANKS, end[-1])) end--;
    return arena_format(arena, "%.*s", (int)(end - start), start);
}

// Replaces or removes the invisible characters that editors and web pages leave in a text.
static void replace_invisibles(char *text) {
    static const char *const table[][2] = {
        {"\r\n", "\n"},   {"\r", "\n"},    {"\f", "\n"},    {"\xC2\x85", "\n"}, {"\u2028", "\n"},
        {"\u2029", "\n"}, {"\u00A0", " "}, {"\u202F", " "}, {"\uFEFF", ""},     {"\u200B", ""},
        {"\u2060", ""},   {"\u200E", ""},  {"\u202A", ""},  {"\u202C", ""},     {"\u00AD", ""}};
    char *kept = text;
    while (*text) {
        size_t row = 0;
        while (row < LENGTH(table) && !starts_with(text, table[row][0])) row++;
        if (row == LENGTH(table)) {
            *kept++ = *text++;
            continue;
        }
        text += strlen(table[row][0]);
        if (*table[row][1]) *kept++ = *table[row][1];
    }
    *kept = '\0';
}

// Quotes. Any quotation mark of a family closes any other of that family, since languages and word
// processors pair them differently.

static const char *const quote_families[][5] = {
    {"\"", "“", "”", "„"}, {"'", "‘", "’", "‚"}, {"«", "»"}, {"`"}};

// The length of the family's mark at the start of `text`, or 0.
static size_t mark_length(const char *const *family, const char *text) {
    while (*family && !starts_with(text, *family)) family++;
    return *family ? strlen(*family) : 0;
}

static const char *const *family_at(const char *text) {
    for (size_t i = 0; i < LENGTH(quote_families); i++)
        if (mark_length(quote_families[i], text)) return quote_families[i];
    return NULL;
}

static bool is_end(const char *rest) {
    rest = skip_blanks(rest);
    return !*rest || *rest == '#' || *rest == ';';
}

// Only a comment may follow the closing mark. The first straight mark that equals the opening mark
// ends the text, but a curly mark may be an apostrophe inside it.
char *ini_unquote(struct arena *arena, const char *text) {
    const char *const *family = family_at(text);
    if (!family) return NULL;
    const char *start = text + mark_length(family, text);
    for (const char *end = start; *end; end++) {
        size_t length = mark_length(family, end);
        if (length && is_end(end + length))
            return arena_format(arena, "%.*s", (int)(end - start), start);
        if (length == 1 && *end == *text) break;
    }
    return NULL;
}

// Settings

static bool ends_with_quote(const char *text) {
    for (const char *at = text; *at; at++)
        if (family_at(at) && !at[mark_length(family_at(at), at)]) return true;
    return false;
}

static bool read_value(struct arena *arena, const char *text, struct ini_line *line,
                       struct error *error) {
    const char *end = text;
    while (*end && !(strchr("#;", *end) && (end == text || strchr(BLANKS, end[-1])))) end++;
    line->quoted = family_at(text);
    line->value = line->quoted ? ini_unquote(arena, text) : trimmed(arena, text, end);
    if (!line->value || (!line->quoted && ends_with_quote(line->value)))
        return mistake("the value of %s needs one pair of quotes around all of it, or none: %s",
                       line->name, text);
    char *plain = arena_format(arena, "%s", line->value);
    for (char *tab = plain; (tab = strchr(tab, '\t'));) *tab = ' ';
    return sanitize_line(plain) ||
           mistake("the value of %s has a control character, or is not UTF-8: %s", line->name,
                   plain);
}

static bool read_setting(struct arena *arena, const char *text, struct ini_line *line,
                         struct error *error) {
    const char *sign = text + strcspn(text, "=:");
    if (!*sign) return mistake("expected NAME = VALUE, not \"%s\"", text);
    char *name = trimmed(arena, text, sign), *bare = ini_unquote(arena, name);
    line->name = bare ? bare : name;
    const char *value = skip_blanks(sign + 1);
    if (*value == '=' || *value == '>')
        return mistake("expected NAME = VALUE, with a single \"=\", not \"%s\"", text);
    return read_value(arena, value, line, error);
}

// A setting may follow a title on its line.
static bool read_line(struct arena *arena, const char *text, struct ini_line *line,
                      ini_line_handler *handler, void *context, struct error *error) {
    *line = (struct ini_line){line->number + 1, line->section};
    text = skip_blanks(text);
    if (*text == '[') {
        const char *end = strchr(text, ']');
        if (!end) return mistake("the title %s lacks its \"]\"", text);
        line->section = trimmed(arena, text + 1, end);
        if (!handler(context, line, error)) return false;
        text = skip_blanks(end + 1);
    }
    return is_end(text) ||
           (read_setting(arena, text, line, error) && handler(context, line, error));
}

bool ini_file_read(const char *path, struct arena *arena, ini_line_handler *handler, void *context,
                   struct error *error) {
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (length < 0 && !(file && feof(file))) mistake("cannot read %s: %s", path, strerror(errno));
    else if (length > 0 && text[length - 1] == '\0') mistake("%s is not UTF-8 text", path);
    else if (length > 0) replace_invisibles(text);

    struct ini_line line = {.section = ""};
    struct error cause = {0};
    for (char *rest = length > 0 ? text : NULL; rest && !error->status;)
        if (!read_line(arena, strsep(&rest, "\n"), &line, handler, context, &cause))
            mistake("%s, line %d: %s", path, line.number, cause.message);
    free(text);
    if (file) fclose(file);
    return error->status == CLD_OK;
}
