// The kinds of value that a setting can have.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/allocate.h"

#define UNLIMITED UINT64_MAX
#define LIMIT_AUTO (UINT64_MAX - 1)

struct value_kind {
    const char *expected; // Completes "... must be".
    bool (*read)(const struct value_kind *kind, struct arena *arena, const char *text, void *field);
    size_t size;          // Of the field.
    const char *words[4]; // Of a choice, by their numbers.
};

extern const struct value_kind text_value, path_value; // const char *
extern const struct value_kind address_value;          // const char *, for address_parse
extern const struct value_kind size_value;             // uint64_t, or UNLIMITED
extern const struct value_kind size_quota_value, count_quota_value; // The same, or LIMIT_AUTO
extern const struct value_kind time_value, slice_value; // uint64_t microseconds; 0 for auto
extern const struct value_kind busy_wait_value;         // int32_t, as in worker_settings
extern const struct value_kind weight_value;            // uint32_t
extern const struct value_kind mode_value;              // int32_t

// For a choice, which is an int32_t.
bool read_choice(const struct value_kind *kind, struct arena *arena, const char *text, void *field);
