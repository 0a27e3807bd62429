#include "daemon/server/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define DEFAULT_CACHE_BYTES (UINT64_C(1) << 30)
#define NO_BREAK_SPACE "\xC2\xA0"

struct reader {
    struct config *config;
    const char *rest;
    int line;
    struct error error;
    unsigned seen; // A bit for each row of `settings`.
};

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *under_home(struct config *config, const char *rest) {
    char home[PATH_MAX];
    size_t size = sizeof home;
    return uv_os_homedir(home, &size) == 0 ? arena_format(&config->arena, "%s/%s", home, rest)
                                           : NULL;
}

// Values

static bool read_path(struct config *config, const char *value, const char **path) {
    *path = strncmp(value, "~/", 2) == 0 ? under_home(config, value + 2) : value;
    return *path && **path;
}

static bool read_socket(struct config *config, const char *value) {
    return read_path(config, value, &config->socket);
}

static bool read_cache_dir(struct config *config, const char *value) {
    return read_path(config, value, &config->workers.cache_dir);
}

static int find_word(const char *word, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (words[i] && strcasecmp(word, words[i]) == 0) return (int)i;
    return -1;
}

static bool read_cache_size(struct config *config, const char *value) {
    static const char prefixes[] = "kmgt";
    static const char *const units[] = {"", "b", "ib"};
    char *unit;
    double size = strtod(value, &unit);
    unit += strspn(unit, " \t");
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) size *= (double)(UINT64_C(1024) << 10 * (prefix - prefixes));
    if (!isdigit((unsigned char)*value) || size >= (double)INT64_MAX) return false;
    config->workers.cache_bytes = (uint64_t)size;
    return find_word(prefix ? unit + 1 : unit, units, LENGTH(units)) >= 0;
}

static bool read_matmul(struct config *config, const char *value) {
    static const char *const names[] = {[CLD_MATMUL_AUTO] = "auto",
                                        [CLD_MATMUL_NATIVE] = "native",
                                        [CLD_MATMUL_CLBLAST] = "clblast"};
    config->workers.matmul = find_word(value, names, LENGTH(names));
    return config->workers.matmul >= 0;
}

static bool read_kernels(struct config *config, const char *value) {
    static const char *const names[] = {[KERNELS_AUTO] = "auto",
                                        [KERNELS_PORTABLE] = "portable",
                                        [KERNELS_GPU] = "gpu",
                                        [KERNELS_SM80] = "sm80"};
    int family = find_word(value, names, LENGTH(names));
    if (family >= 0) config->workers.kernels = (enum kernel_family)family;
    return family >= 0;
}

static bool read_busy_wait(struct config *config, const char *value) {
    enum { LONGEST_US = 1000000 };
    static const char *const units[] = {"us", "ms"};
    if (strcasecmp(value, "auto") == 0) return true;
    char *unit;
    double time = strtod(value, &unit);
    unit += strspn(unit, " \t");
    int found = find_word(unit, units, LENGTH(units));
    if (found == 1) time *= 1000;
    if (!isdigit((unsigned char)*value) || time > LONGEST_US) return false;
    config->workers.busy_wait_us = (int32_t)time;
    return found >= 0 || (time == 0 && !*unit);
}

static const struct setting {
    const char *name, *expected;
    bool (*read)(struct config *config, const char *value);
} settings[] = {
    {"socket", "a path", read_socket},
    {"cache_dir", "a path", read_cache_dir},
    {"cache_size", "a size such as 512M or 2G", read_cache_size},
    {"matmul", "auto, native or clblast", read_matmul},
    {"kernels", "auto, portable, sm80 or gpu", read_kernels},
    {"busy_wait", "auto, 0, or a time such as 200us or 5ms, up to 1000ms", read_busy_wait},
};

// The file

static const struct setting *find_setting(struct arena *arena, const char *typed) {
    char *name = arena_format(arena, "%s", typed);
    for (char *gap = name; (gap = strpbrk(gap, "- "));) *gap = '_';
    for (size_t i = 0; i < LENGTH(settings); i++)
        if (strcasecmp(name, settings[i].name) == 0) return &settings[i];
    return NULL;
}

// inih leaves quotes, and comments that start with #, in a value.
static const char *bare_value(struct arena *arena, const char *value) {
    const char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    const char *end = closing ? closing : value;
    while (*end && !(*end == '#' && (end == value || isspace((unsigned char)end[-1])))) end++;
    while (end > value && isspace((unsigned char)end[-1])) end--;
    if (closing && end == closing + 1) value++, end--;
    return arena_format(arena, "%.*s", (int)(end - value), value);
}

static bool apply(struct reader *reader, const char *section, const char *name, const char *value) {
    struct config *config = reader->config;
    char word[8] = "cld";
    if (sscanf(section, "%7s", word) == 1 && strcasecmp(word, "cld") != 0)
        return error_set(&reader->error, CLD_INVALID, "%s is under [%s]; the one section is [cld]",
                         name, section);
    const struct setting *setting = find_setting(&config->arena, name);
    if (!setting) return error_set(&reader->error, CLD_INVALID, "unknown setting \"%s\"", name);

    unsigned bit = 1U << (setting - settings);
    if (reader->seen & bit)
        return error_set(&reader->error, CLD_INVALID, "%s is set twice", setting->name);
    reader->seen |= bit;
    value = bare_value(&config->arena, value);
    return setting->read(config, value) ||
           error_set(&reader->error, CLD_INVALID, "%s must be %s, not \"%s\"", setting->name,
                     setting->expected, value);
}

static int on_setting(void *data, const char *section, const char *name, const char *value) {
    return apply(data, section, name, value);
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

static bool parse(struct config *config, const char *path, char *text, struct error *error) {
    // Text pasted from a web page has these, and they look like any other space.
    for (char *gap = text; (gap = strstr(gap, NO_BREAK_SPACE));)
        memset(gap, ' ', strlen(NO_BREAK_SPACE));
    struct reader reader = {.config = config, .rest = text};
    int bad_line = ini_parse_stream(read_line, &reader, on_setting, &reader);
    if (reader.error.status != CLD_OK && (bad_line == 0 || bad_line == reader.line))
        return error_set(error, CLD_INVALID, "%s, line %d: %s", path, reader.line,
                         reader.error.message);
    return bad_line == 0 ||
           error_set(error, CLD_INVALID, "%s, line %d: expected NAME = VALUE", path, bad_line);
}

static bool read_file(struct config *config, const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (length < 0 && !(file && feof(file)))
        error_set(error, CLD_INVALID, "cannot read %s: %s", path, strerror(errno));
    else if (length > 0 && text[length - 1] == '\0')
        error_set(error, CLD_INVALID, "%s is not UTF-8 text", path);
    else if (length > 0) parse(config, path, text, error);
    free(text);
    if (file) fclose(file);
    return error->status == CLD_OK;
}

// Defaults

static const char *default_socket(struct config *config) {
    const char *socket = variable("CLD_SOCKET"), *runtime = variable("XDG_RUNTIME_DIR");
    if (socket) return socket;
    return arena_format(&config->arena, "%s/cld/cld.sock", runtime ? runtime : "/run");
}

static const char *default_cache_dir(struct config *config) {
    const char *caches = variable("XDG_CACHE_HOME");
    return caches ? arena_format(&config->arena, "%s/cld", caches)
                  : under_home(config, ".cache/cld");
}

bool config_init(struct config *config, const struct config_flags *flags, struct error *error) {
    *config = (struct config){.workers = {.cache_bytes = DEFAULT_CACHE_BYTES,
                                          .matmul = CLD_MATMUL_AUTO,
                                          .busy_wait_us = BUSY_WAIT_AUTO}};
    config->socket = default_socket(config);
    config->workers.cache_dir = default_cache_dir(config);
    if (flags->file && !read_file(config, flags->file, error)) return false;
    if (flags->socket) config->socket = flags->socket;
    if (flags->cache_dir) config->workers.cache_dir = flags->cache_dir;
    return config->workers.cache_dir ||
           error_set(error, CLD_INVALID, "there is no home folder for the cache: give --cache-dir");
}

void config_deinit(struct config *config) { arena_deinit(&config->arena); }
