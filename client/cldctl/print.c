#include "client/cldctl/print.h"

#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/npy.h"

enum { SHOWN_ELEMENTS = 8 };

void *or_die(void *memory) {
    if (memory) return memory;
    fputs("cldctl: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) { return or_die(calloc(count ? count : 1, size)); }

// How many bytes the control character at `text` has, or 0. Terminals obey U+0080 to U+009F too.
static size_t control_length(const char *text) {
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < ' ' || bytes[0] == 0x7F) return 1;
    return bytes[0] == 0xC2 && bytes[1] >= 0x80 && bytes[1] <= 0x9F ? 2 : 0;
}

// `allowed` lists the control characters that may stay.
__attribute__((format(printf, 3, 0))) static void
print_safely(FILE *stream, const char *allowed, const char *format, va_list arguments) {
    char *text;
    if (vasprintf(&text, format, arguments) < 0) text = or_die(NULL);
    char *kept = text;
    for (const char *rest = text; *rest;) {
        size_t length = strchr(allowed, *rest) ? 0 : control_length(rest);
        *kept++ = length ? '?' : *rest;
        rest += length ? length : 1;
    }
    fwrite(text, 1, (size_t)(kept - text), stream);
    free(text);
}

void print_lines(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_safely(stdout, "\n\t", format, arguments);
    va_end(arguments);
}

void print_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_safely(stdout, "", format, arguments);
    va_end(arguments);
}

bool complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("cldctl: ", stderr);
    print_safely(stderr, "\n", format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return false;
}

void print_type(cld_type type, cld_shape shape, const char *const *dim_names) {
    printf("%s[%s", type ? cld_type_name(type) : "?", shape.rank == CLD_ANY ? "..." : "");
    for (int32_t i = 0; i < shape.rank; i++) {
        if (i) putchar(',');
        if (shape.dims[i] != CLD_ANY) printf("%" PRId64, shape.dims[i]);
        else print_text("%s", dim_names && *dim_names[i] ? dim_names[i] : "?");
    }
    putchar(']');
}

const char *spell_size(char text[SHORT_TEXT], uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes / 1024;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++) amount /= 1024;
    snprintf(text, SHORT_TEXT, "%.1f %s", amount, units[unit]);
    return text;
}

const char *spell_owner(char text[SHORT_TEXT], const char *tenant, uint32_t uid) {
    const struct passwd *user = *tenant ? NULL : getpwuid(uid);
    if (*tenant) snprintf(text, SHORT_TEXT, "tenant %s", tenant);
    else if (user) snprintf(text, SHORT_TEXT, "%s", user->pw_name);
    else snprintf(text, SHORT_TEXT, "%u", uid);
    return text;
}

static double widen_f16(uint16_t bits) {
    int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
    double magnitude = exponent ? ldexp(0x400 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 0x1F) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static double widen_bf16(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } wide = {(uint32_t)bits << 16};
    return wide.value;
}

// A long double holds every 64-bit integer exactly.
static long double element_at(const cld_result *result, size_t index) {
    const void *data = result->data;
    switch (result->type) {
    case CLD_F16: return widen_f16(((const uint16_t *)data)[index]);
    case CLD_BF16: return widen_bf16(((const uint16_t *)data)[index]);
    case CLD_F32: return ((const float *)data)[index];
    case CLD_F64: return ((const double *)data)[index];
    case CLD_I8: return ((const int8_t *)data)[index];
    case CLD_I16: return ((const int16_t *)data)[index];
    case CLD_I32: return ((const int32_t *)data)[index];
    case CLD_I64: return ((const int64_t *)data)[index];
    case CLD_U16: return ((const uint16_t *)data)[index];
    case CLD_U32: return ((const uint32_t *)data)[index];
    case CLD_U64: return ((const uint64_t *)data)[index];
    default: return ((const uint8_t *)data)[index];
    }
}

static int digits_for(cld_type type) {
    bool real = type == CLD_F16 || type == CLD_BF16 || type == CLD_F32 || type == CLD_F64;
    return real ? 6 : 20;
}

static void print_range(const cld_result *result, size_t count) {
    long double least = INFINITY, most = -INFINITY, sum = 0;
    size_t nan_count = 0;
    for (size_t i = 0; i < count; i++) {
        long double value = element_at(result, i);
        if (isnan(value)) nan_count++;
        else sum += value;
        if (value < least) least = value;
        if (value > most) most = value;
    }
    int digits = digits_for(result->type);
    if (nan_count < count)
        printf("  min %.*Lg  max %.*Lg  mean %Lg", digits, least, digits, most,
               sum / (count - nan_count));
    if (nan_count) printf("  %zu NaN", nan_count);
}

void print_summary(const cld_result *result) {
    size_t count = result->bytes / cld_type_size(result->type);
    print_text("%s: ", result->name);
    print_type(result->type, result->shape, NULL);
    bool has_codes = is_storage_type(result->type);
    if (has_codes) printf("  as codes");
    else if (count > 1) print_range(result, count);
    if (count) printf("\n ");
    for (size_t i = 0; i < count && i < SHOWN_ELEMENTS; i++)
        if (has_codes) printf(" 0x%02x", ((const uint8_t *)result->data)[i]);
        else printf(" %.*Lg", digits_for(result->type), element_at(result, i));
    puts(count > SHOWN_ELEMENTS ? " ..." : "");
}

void print_json(cJSON *json) {
    char *text = or_die(cJSON_Print(json));
    puts(text);
    free(text);
    cJSON_Delete(json);
}

cJSON *json_append_object(cJSON *array) {
    cJSON *object = or_die(cJSON_CreateObject());
    cJSON_AddItemToArray(array, object);
    return object;
}
