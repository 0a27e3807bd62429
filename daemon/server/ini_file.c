#include "daemon/server/ini_file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xC2\xA0"

struct reader {
    struct arena *arena;
    ini_line_handler *handler;
    void *context;
    const char *rest;
    int line;
    struct error error;
};

// inih leaves quotes, and comments that start with #, in a value.
static const char *bare_value(struct arena *arena, const char *value) {
    const char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    const char *end = closing ? closing : value;
    while (*end && !(*end == '#' && (end == value || isspace((unsigned char)end[-1])))) end++;
    while (end > value && isspace((unsigned char)end[-1])) end--;
    if (closing && end == closing + 1) value++, end--;
    return arena_format(arena, "%.*s", (int)(end - value), value);
}

static int on_setting(void *data, const char *section, const char *name, const char *value) {
    struct reader *reader = data;
    struct ini_line line = {reader->line, section, name, bare_value(reader->arena, value)};
    return reader->handler(reader->context, &line, &reader->error);
}

// Feeds inih, which alone would take an indented line as more of the value above it, and a long
// line as two. Stops at the first mistake, which leaves `line` at it.
static char *read_line(char *line, int capacity, void *data) {
    struct reader *reader = data;
    if (reader->error.status != CLD_OK || !*reader->rest) return NULL;
    reader->line++;
    const char *start = reader->rest + strspn(reader->rest, " \t");
    int length = (int)strcspn(start, "\r\n");
    const char *end = start + length;
    reader->rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
    if (snprintf(line, (size_t)capacity, "%.*s", length, start) < capacity || strchr("#;", *start))
        return line;
    error_set(&reader->error, CLD_INVALID, "the line has over %d bytes", capacity - 1);
    return NULL;
}

static bool parse(struct reader reader, const char *path, char *text, struct error *error) {
    // Text pasted from a web page has these, and they look like any other space.
    for (char *gap = text; (gap = strstr(gap, NO_BREAK_SPACE));)
        memset(gap, ' ', strlen(NO_BREAK_SPACE));
    reader.rest = text;
    int bad_line = ini_parse_stream(read_line, &reader, on_setting, &reader);
    if (reader.error.status != CLD_OK && (bad_line == 0 || bad_line == reader.line))
        return error_set(error, CLD_INVALID, "%s, line %d: %s", path, reader.line,
                         reader.error.message);
    return bad_line == 0 ||
           error_set(error, CLD_INVALID, "%s, line %d: expected NAME = VALUE", path, bad_line);
}

bool ini_file_read(const char *path, struct arena *arena, ini_line_handler *handler, void *context,
                   struct error *error) {
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (length < 0 && !(file && feof(file)))
        error_set(error, CLD_INVALID, "cannot read %s: %s", path, strerror(errno));
    else if (length > 0 && text[length - 1] == '\0')
        error_set(error, CLD_INVALID, "%s is not UTF-8 text", path);
    else if (length > 0) parse((struct reader){arena, handler, context}, path, text, error);
    free(text);
    if (file) fclose(file);
    return error->status == CLD_OK;
}
