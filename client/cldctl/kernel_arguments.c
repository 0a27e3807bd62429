#include "client/cldctl/kernel_arguments.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/print.h"

enum { MAX_WIDTH = 16 };

bool sizes_parse(const char *what, const char *text, int32_t most, int64_t *sizes, int32_t *count) {
    const char *rest = text;
    for (*count = 0; *count < most; rest++) {
        char *end;
        errno = 0;
        int64_t size = sizes[(*count)++] = strtoll(rest, &end, 10);
        if (errno || size < 0 || end == rest) break;
        rest = end + strspn(end, " ");
        if (!*rest) return true;
        if (*rest != ',') break;
    }
    return complain("%s takes up to %d whole numbers, parted by commas, not \"%s\"", what, most,
                    text);
}

// 0 if no type has this name.
static cld_type type_named(const char *name) {
    for (cld_type type = 1; type <= CLD_BF16; type++)
        if (cld_type_size(type) && strcasecmp(cld_type_name(type), name) == 0) return type;
    return 0;
}

// Returns where the number ends, or NULL if the text is no number of this type.
static const char *parse_number(const char *text, cld_type type, void *element) {
    char *end;
    int bits = 8 * (int)cld_type_size(type), base = strncmp(text, "0x", 2) ? 10 : 16;
    bool fits = true;
    errno = 0;
    if (type == CLD_F32) {
        *(float *)element = strtof(text, &end);
    } else if (type == CLD_F64) {
        *(double *)element = strtod(text, &end);
    } else if (*cld_type_name(type) == 'i') {
        int64_t value = strtoll(text, &end, base);
        fits = value >> (bits - 1) == -(value < 0);
        memcpy(element, &value, cld_type_size(type));
    } else {
        uint64_t value = strtoull(text, &end, base);
        fits = *cld_type_name(type) == 'u' && text[strspn(text, " ")] != '-' &&
               value >> (bits - 1) <= 1;
        memcpy(element, &value, cld_type_size(type));
    }
    return fits && !errno && end != text ? end + strspn(end, " ") : NULL;
}

static bool parse_value(struct array *array, cld_type type, const char *text) {
    *array = (struct array){type, 1, .elements = allocate(MAX_WIDTH, cld_type_size(type))};
    for (const char *rest = text; array->dims[0] < MAX_WIDTH; rest++) {
        rest = parse_number(rest, type,
                            (char *)array->elements + array->dims[0]++ * cld_type_size(type));
        if (rest && !*rest) return true;
        if (!rest || *rest != ',') break;
    }
    return complain("\"%s\" is not 1 to %d numbers of %s; value:FILE.npy gives any bytes", text,
                    MAX_WIDTH, cld_type_name(type));
}

static bool parse_flags(char *text, const char *const *names, uint32_t *flags) {
    for (const char *word; (word = strsep(&text, ","));) {
        size_t bit = 0;
        while (names[bit] && strcasecmp(word, names[bit]) != 0) bit++;
        if (names[bit]) *flags |= 1U << bit;
        else if (*word) return complain("\"%s\" is no flag; see docs/reference/kernels.md", word);
    }
    return true;
}

static bool read_array(struct array *array, const char *path) {
    char problem[NPY_PROBLEM_SIZE];
    FILE *file = fopen(path, "rbe");
    if (!file) return complain("cannot read %s: %m", path);
    bool read = npy_read(file, array, problem);
    fclose(file);
    if (!read) array->elements = NULL;
    return read || complain("%s: %s", path, problem);
}

// Parses FILE:TYPE:SHAPE, where only FILE may contain a colon.
static bool parse_output(struct typed_argument *typed, char *text) {
    char *shape = strrchr(text, ':'),
         *type = shape ? memrchr(text, ':', (size_t)(shape - text)) : NULL;
    if (type) *shape++ = *type++ = '\0';
    if (!type || !*text || !(typed->array.type = type_named(type)))
        return complain("an output is out:FILE.npy:TYPE:SHAPE, such as out:y.npy:f32:8,8");
    typed->saved_as = text;
    return sizes_parse("a shape", shape, ARRAY_MAX_RANK, typed->array.dims, &typed->array.rank);
}

bool argument_parse(struct typed_argument *typed, const char *word, cld_argument *argument) {
    static const char *const sampler_flags[] = {"normalized", "linear", "border",
                                                "repeat",     "mirror", NULL};
    static const char *const image_flags[] = {"integers", "bgra", NULL};
    char *rest = typed->text = or_die(strdup(word)), *modifiers = strsep(&rest, ":");
    const char *kind = strsep(&modifiers, ",");
    struct array *array = &typed->array;
    uint32_t flags = 0;
    if (strcmp(kind, "sampler") == 0) {
        bool known = parse_flags(rest, sampler_flags, &flags);
        *argument = cld_sampler(flags);
        return known;
    }
    bool reads = !strcmp(kind, "in"), changes = !strcmp(kind, "inout"),
         makes = !strcmp(kind, "out");
    bool is_local = !strcmp(kind, "local"), is_file = reads || changes || !strcmp(kind, "value");
    if (!rest || !(is_file || makes || is_local || type_named(kind)))
        return complain("--arg takes in:, inout:, out:, value:, local:, sampler: or a type such as "
                        "f32:, not \"%s\"",
                        word);
    if (!parse_flags(modifiers, image_flags, &flags) ||
        !(is_file    ? read_array(array, rest)
          : makes    ? parse_output(typed, rest)
          : is_local ? sizes_parse("local:", rest, 1, array->dims, &array->rank)
                     : parse_value(array, type_named(kind), rest)))
        return false;
    cld_data data = cld_host(array->type, array_shape(array), array->elements);
    if (changes) typed->saved_as = rest;
    if (is_local) *argument = cld_local((size_t)array->dims[0]);
    else if (makes) *argument = cld_image(cld_out(data.type, data.shape), flags);
    else if (reads || changes) *argument = cld_image(reads ? cld_in(data) : cld_inout(data), flags);
    else *argument = cld_by_value(data);
    return true;
}

void argument_deinit(struct typed_argument *typed) {
    free(typed->text);
    free(typed->array.elements);
}
