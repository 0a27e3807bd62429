#include "daemon/device/preamble.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"
#define SPACES " \t\r\n"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static bool is_word(const char *text, size_t length, const char *word) {
    return length == strlen(word) && starts_with(text, word);
}

bool check_build_options(const char *options, struct error *error) {
    bool defines = false;
    for (size_t length; *(options += strspn(options, SPACES)); options += length) {
        length = strcspn(options, SPACES);
        bool known = defines ? *options != '-' && *options != '@'
                             : starts_with(options, "-cl-") || starts_with(options, "-D") ||
                                   is_word(options, length, "-w") ||
                                   is_word(options, length, "-Werror");
        if (!known || strcspn(options, "\"'\\") < length)
            return error_set(error, CLD_INVALID,
                             "the build option %.*s is not allowed: only -cl-..., -D, -w and "
                             "-Werror are, with no quotes",
                             (int)MIN(length, 200), options);
        defines = is_word(options, length, "-D");
    }
    return !defines || error_set(error, CLD_INVALID, "the build option -D has no name");
}

bool preamble_add_defines(struct text *text, const Cld__Source *source, const char *extensions,
                          struct error *error) {
    for (size_t length; *(extensions += strspn(extensions, SPACES)); extensions += length) {
        length = strcspn(extensions, SPACES);
        text_add(text, "#define HAVE_%.*s 1\n", (int)length, extensions);
    }
    for (size_t i = 0; i < source->n_defines; i++) {
        const char *define = source->defines[i];
        size_t length = strcspn(define, "=");
        if (!strspn(define, NAME_CHARACTERS) || strpbrk(define, "\r\n"))
            return error_set(error, CLD_INVALID,
                             "the define \"%.*s\" is not one line of NAME=VALUE",
                             CLIPPED(define, 200));
        text_add(text, "#define %.*s %s\n", (int)length, define,
                 define[length] ? define + length + 1 : "1");
    }
    return true;
}

// The index of the header that an #include names, or the count of headers if there is none. A
// header beside the including file comes first.
static size_t find_header(const Cld__Source *source, const char *includer, const char *name,
                          size_t length) {
    const char *slash = strrchr(includer, '/');
    size_t folder = slash ? (size_t)(slash + 1 - includer) : 0, found = source->n_headers;
    for (size_t i = 0; i < source->n_headers; i++) {
        const char *key = source->headers[i]->key;
        if (strncmp(key, includer, folder) == 0 && is_word(name, length, key + folder)) return i;
        if (is_word(name, length, key)) found = i;
    }
    return found;
}

// If the line is a directive that reads a file, returns the directive's operand. Otherwise NULL.
static const char *included_by(const char *line) {
    line += strspn(line, BLANKS);
    if (*line++ != '#') return NULL;
    line += strspn(line, BLANKS);
    size_t length = strspn(line, NAME_CHARACTERS);
    bool reads = starts_with(line, "include") || is_word(line, length, "import") ||
                 is_word(line, length, "embed");
    return reads ? line + length + strspn(line + length, BLANKS) : NULL;
}

static void write_quoted(struct text *text, const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        text_add(text, "%s%c", strchr("\"\\", name[i]) ? "\\" : "",
                 strchr("\r\n", name[i]) ? ' ' : name[i]);
}

// Adds the rewritten #include. Returns the rest of the line, which may hold a comment.
static const char *write_include(struct text *text, const Cld__Source *source, const char *includer,
                                 const char *operand, const char *prefix) {
    bool quoted = *operand == '"' || *operand == '<';
    const char *name = operand + quoted;
    size_t length = quoted ? strcspn(name, "\">\r\n") : strspn(name, NAME_CHARACTERS);
    size_t header = quoted ? find_header(source, includer, name, length) : source->n_headers;
    if (header < source->n_headers) {
        text_add(text, "#include \"%s%zu\"", prefix, header);
    } else {
        text_add(text, "#error \"");
        write_quoted(text, name, length);
        text_add(text, " is not among the headers that came with the source\"");
    }
    return name + length + (quoted && name[length] && strchr("\">", name[length]));
}

const char *source_name(const Cld__Source *source) {
    return *source->file_name ? source->file_name : "source";
}

void preamble_add_file(struct text *text, const Cld__Source *source, const char *name,
                       const char *content, const char *prefix) {
    text_add(text, "#line 1 \"");
    write_quoted(text, name, strlen(name));
    text_add(text, "\"\n");
    if (starts_with(content, BYTE_ORDER_MARK)) content += strlen(BYTE_ORDER_MARK);
    while (*content) {
        const char *operand = included_by(content);
        if (operand) content = write_include(text, source, name, operand, prefix);
        size_t length = strcspn(content, "\r\n");
        length += strspn(content + length, "\r\n");
        text_add_bytes(text, content, length);
        content += length;
    }
    text_add(text, "\n");
}

// If `log` starts with a file and a line, adds them as the client knows them. Returns the rest.
static const char *remap_location(struct text *text, const Cld__Source *source, const char *log,
                                  const char *prefix, size_t define_lines) {
    static const char whole[] = "<kernel>";
    const char *name = NULL;
    char *rest = NULL;
    size_t added_lines = 1;
    if (starts_with(log, whole)) {
        name = source_name(source);
        rest = (char *)log + strlen(whole);
        added_lines += define_lines;
    } else if (starts_with(log, prefix)) {
        size_t header = strtoul(log + strlen(prefix), &rest, 10);
        if (header < source->n_headers) name = source->headers[header]->key;
    }
    size_t line = name && *rest == ':' ? strtoul(rest + 1, &rest, 10) : 0;
    if (line <= added_lines) return log;
    text_add(text, "%.*s:%zu", CLIPPED(name, 200), line - added_lines);
    return rest;
}

void remap_build_log(struct text *text, const Cld__Source *source, const char *log,
                     const char *prefix, size_t define_lines) {
    while (*(log = remap_location(text, source, log, prefix, define_lines)))
        text_add_bytes(text, log++, 1);
}

static bool has_word(const char *words, const char *word) {
    for (size_t length; *(words += strspn(words, SPACES)); words += length)
        if (is_word(words, length = strcspn(words, SPACES), word)) return true;
    return false;
}

const char *missing_extension(struct arena *arena, const char *log, const char *extensions) {
    static const char *const signs[][2] = {{"'(__private )?half[0-9]*'", "cl_khr_fp16"},
                                           {"'(__private )?double[0-9]*'", "cl_khr_fp64"},
                                           {"'[a-z_]*sub_group[a-z_]*'", "cl_khr_subgroups"}};
    static const char *const vendor_prefixes[] = {"cl_khr_", "cl_ext_", "cl_intel_",
                                                  "cl_amd_", "cl_nv_",  "cl_arm_"};
    for (const char *at = log; (at = strstr(at, "cl_")); at++)
        for (size_t i = 0; i < LENGTH(vendor_prefixes); i++) {
            if (!starts_with(at, vendor_prefixes[i])) continue;
            const char *name = arena_format(arena, "%.*s", (int)strspn(at, NAME_CHARACTERS), at);
            if (!has_word(extensions, name)) return name;
        }
    // Compilers quote the type or function that they do not know.
    for (size_t i = 0; i < LENGTH(signs); i++) {
        regex_t sign;
        regcomp(&sign, signs[i][0], REG_EXTENDED | REG_NOSUB);
        bool found = regexec(&sign, log, 0, NULL, 0) == 0;
        regfree(&sign);
        if (found && !has_word(extensions, signs[i][1])) return signs[i][1];
    }
    return NULL;
}
