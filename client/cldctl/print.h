// What cldctl prints. Names and messages come from files, drivers and other users, so all text is
// stripped of control characters on its way out.
#pragma once

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stdio.h>

#include "cld.h"

// Prints like printf, keeping the line breaks of the result.
void print_lines(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Prints like printf, with no control character at all. The caller ends the line.
void print_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Prints a message on standard error. Returns false, so that a check can end in `return`.
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Prints a type and shape, such as "f32[batch,?,384]". `dim_names` may be NULL.
void print_type(cld_type type, cld_shape shape, const char *const *dim_names);
// Prints a result's type, shape, range and first elements.
void print_summary(const cld_result *result);

enum { SHORT_TEXT = 64 };
// Spells a number of bytes, such as "12.5 MiB".
const char *spell_size(char text[SHORT_TEXT], uint64_t bytes);
// Spells the tenant or, if `tenant` is "", the user's name or number.
const char *spell_owner(char text[SHORT_TEXT], const char *tenant, uint32_t uid);

#define ADD_NUMBER(object, source, field)                                                          \
    cJSON_AddNumberToObject(object, #field, (double)(source)->field)
#define ADD_STRING(object, source, field) cJSON_AddStringToObject(object, #field, (source)->field)

// Prints the value, and deletes it.
void print_json(cJSON *json);
// A new object at the end of an array.
cJSON *json_append_object(cJSON *array);

// `allocate` gives zeroed memory. Both functions end the program when memory has run out.
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *or_die(void *memory) __attribute__((returns_nonnull));
