#include "client/cldctl/npy.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_SIZE = sizeof MAGIC - 1,
    HEADER_ALIGNMENT = 64,
    MAX_HEADER_SIZE = 1 << 16,
    FIRST_READ = 1 << 20
};

static const struct {
    cld_type type;
    const char *code;
} codes[] = {
    {CLD_BOOL, "b1"}, {CLD_U8, "u1"},  {CLD_I8, "i1"},  {CLD_U16, "u2"}, {CLD_I16, "i2"},
    {CLD_U32, "u4"},  {CLD_I32, "i4"}, {CLD_U64, "u8"}, {CLD_I64, "i8"}, {CLD_BF16, "V2"},
    {CLD_F16, "f2"},  {CLD_F32, "f4"}, {CLD_F64, "f8"},
};
enum { CODE_COUNT = sizeof codes / sizeof *codes };

int64_t array_bytes(cld_type type, cld_shape shape) {
    int64_t count = cld_shape_count(shape), bytes;
    return count < 0 || __builtin_mul_overflow(count, cld_type_size(type), &bytes) ? -1 : bytes;
}

__attribute__((format(printf, 2, 3))) static bool refuse(char *problem, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, NPY_PROBLEM_SIZE, format, arguments);
    va_end(arguments);
    return false;
}

// The header, a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

struct header {
    char description[32];
    bool column_major, has_order, has_shape;
};

static bool accept(const char **text, const char *token) {
    while (isspace((unsigned char)**text)) ++*text;
    if (strncmp(*text, token, strlen(token)) != 0) return false;
    *text += strlen(token);
    return true;
}

static bool parse_string(const char **text, char *string, size_t size) {
    if (!accept(text, "'") && !accept(text, "\"")) return false;
    const char *end = strchr(*text, (*text)[-1]);
    if (!end) return false;
    snprintf(string, size, "%.*s", (int)(end - *text), *text);
    *text = end + 1;
    return true;
}

static bool parse_shape(const char **text, struct array *array) {
    if (!accept(text, "(")) return false;
    for (array->rank = 0; !accept(text, ")"); accept(text, ",")) {
        if (array->rank == ARRAY_MAX_RANK || !isdigit((unsigned char)**text)) return false;
        char *end;
        errno = 0;
        array->dims[array->rank++] = strtoll(*text, &end, 10);
        if (errno) return false;
        *text = end;
        accept(text, "L"); // Python 2's long integers.
    }
    return true;
}

static bool parse_entry(const char **text, struct header *header, struct array *array) {
    char key[sizeof "fortran_order" + 1];
    if (!parse_string(text, key, sizeof key) || !accept(text, ":")) return false;
    if (strcmp(key, "descr") == 0)
        return parse_string(text, header->description, sizeof header->description);
    if (strcmp(key, "shape") == 0) return header->has_shape = parse_shape(text, array);
    if (strcmp(key, "fortran_order") != 0) return false;
    header->has_order = true;
    header->column_major = accept(text, "True");
    return header->column_major || accept(text, "False");
}

static bool parse_header(const char *text, struct header *header, struct array *array,
                         char *problem) {
    bool valid = accept(&text, "{");
    for (; valid && !accept(&text, "}"); accept(&text, ","))
        valid = parse_entry(&text, header, array);
    if (!valid && *text == '[') return refuse(problem, "structured arrays are not supported");
    if (!valid || !header->has_order || !header->has_shape)
        return refuse(problem, "the .npy header is damaged");
    const char *code = header->description + strspn(header->description, "<>|=");
    array->holds_codes = strcmp(code, "V1") == 0 || strcmp(code, "f1") == 0; // f1 is f8e5m2.
    if (array->holds_codes) array->type = CLD_U8;
    for (size_t i = 0; i < CODE_COUNT; i++)
        if (strcmp(code, codes[i].code) == 0) array->type = codes[i].type;
    return array->type ||
           refuse(problem, "elements of NumPy type '%s' are not supported", header->description);
}

static bool read_exactly(FILE *file, void *bytes, size_t size, char *problem) {
    if (fread(bytes, 1, size, file) == size) return true;
    return refuse(problem, "%s", ferror(file) ? strerror(errno) : "the file is cut off");
}

static bool read_header(FILE *file, struct header *header, struct array *array, char *problem) {
    char magic[MAGIC_SIZE];
    size_t got = fread(magic, 1, sizeof magic, file);
    if (got == 0)
        return refuse(problem, "%s", ferror(file) ? strerror(errno) : "the file is empty");
    if (memcmp(magic, MAGIC, got) != 0) return refuse(problem, "not a .npy file");
    uint8_t version[2];
    if (!read_exactly(file, version, sizeof version, problem)) return false;
    if (version[0] < 1 || version[0] > 3)
        return refuse(problem, "version %d of .npy is not supported", version[0]);
    uint32_t size = 0;
    if (!read_exactly(file, &size, version[0] == 1 ? sizeof(uint16_t) : sizeof size, problem))
        return false;
    if (size >= MAX_HEADER_SIZE) return refuse(problem, "the .npy header is too long");
    char text[MAX_HEADER_SIZE] = "";
    return read_exactly(file, text, size, problem) && parse_header(text, header, array, problem);
}

// The elements

// The buffer grows with the bytes that are there, not with the size that the header claims.
static bool read_elements(FILE *file, struct array *array, size_t size, char *problem) {
    size_t held = 0;
    do {
        size_t capacity = MIN(size, held ? 2 * held : FIRST_READ);
        char *elements = realloc(array->elements, MAX(capacity, 1));
        if (!elements) return refuse(problem, "out of memory");
        array->elements = elements;
        if (!read_exactly(file, elements + held, capacity - held, problem)) return false;
        held = capacity;
    } while (held < size);
    return true;
}

static void swap_bytes(uint8_t *bytes, size_t size, size_t element_size) {
    for (uint8_t *element = bytes; element < bytes + size; element += element_size) {
        for (size_t low = 0, high = element_size - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

// Copies the part of a column-major array at `source`, whose dimension `axis` has that stride.
static char *copy_by_rows(char *target, const char *source, const struct array *array, int32_t axis,
                          size_t stride) {
    if (axis == array->rank) return mempcpy(target, source, cld_type_size(array->type));
    size_t count = (size_t)array->dims[axis];
    for (size_t i = 0; i < count; i++)
        target = copy_by_rows(target, source + i * stride, array, axis + 1, stride * count);
    return target;
}

static bool make_row_major(struct array *array, size_t size, char *problem) {
    char *rows = malloc(size);
    if (!rows) return refuse(problem, "out of memory");
    copy_by_rows(rows, array->elements, array, 0, cld_type_size(array->type));
    free(array->elements);
    array->elements = rows;
    return true;
}

bool npy_read(FILE *file, struct array *array, char problem[NPY_PROBLEM_SIZE]) {
    *array = (struct array){0};
    struct header header = {0};
    if (!read_header(file, &header, array, problem)) return false;
    int64_t size = array_bytes(array->type, array_shape(array));
    if (size < 0) return refuse(problem, "the array's shape is too large");
    if (!read_elements(file, array, (size_t)size, problem) ||
        (header.column_major && size && !make_row_major(array, (size_t)size, problem))) {
        free(array->elements);
        array->elements = NULL;
        return false;
    }
    if (header.description[0] == '>')
        swap_bytes(array->elements, (size_t)size, cld_type_size(array->type));
    return true;
}

bool npy_write(FILE *file, cld_type type, cld_shape shape, const void *elements) {
    const char *code = is_storage_type(type) ? "V1" : NULL;
    for (size_t i = 0; i < CODE_COUNT; i++)
        if (codes[i].type == type) code = codes[i].code;
    int64_t size = array_bytes(type, shape);
    if (!code || size < 0 || shape.rank > ARRAY_MAX_RANK) {
        errno = EINVAL;
        return false;
    }
    char text[HEADER_ALIGNMENT + ARRAY_MAX_RANK * sizeof "9223372036854775807, "];
    char *end = text + sprintf(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                               cld_type_size(type) == 1 ? '|' : '<', code);
    for (int32_t i = 0; i < shape.rank; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", shape.dims[i]);
    end = stpcpy(end, shape.rank == 1 ? ",), }" : "), }");

    // Version 1.0, with the text padded so that the elements start aligned.
    enum { PREFIX_SIZE = MAGIC_SIZE + 4 };
    int length = roundup(PREFIX_SIZE + (int)(end - text) + 1, HEADER_ALIGNMENT) - PREFIX_SIZE;
    fprintf(file, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length & 0xFF, length >> 8, length - 1, text);
    if (size) fwrite(elements, 1, (size_t)size, file);
    return fflush(file) == 0 && !ferror(file);
}
