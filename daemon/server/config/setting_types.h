// The types that a setting can have, each with the parser of its values.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/allocate.h"

struct setting_type {
    const char *expected; // For messages. It completes "NAME must be ...".
    // Parses `text` into `field`. False if the text is no value of this type.
    bool (*read)(const struct setting_type *type, struct arena *arena, const char *text,
                 void *field);
    size_t size;          // The size of the field.
    const char *words[5]; // The alternatives of a choice. The field gets the index of one.
};

// Beside each type is the C type of its field.
extern const struct setting_type text_value, path_value; // const char *
extern const struct setting_type address_value;          // const char *, for address_parse
extern const struct setting_type size_value;             // uint64_t, or UNLIMITED
extern const struct setting_type size_quota_value, count_quota_value; // Or LIMIT_AUTO too
extern const struct setting_type time_value, slice_value; // uint64_t microseconds; 0 for auto
extern const struct setting_type busy_wait_value;         // int32_t, as in worker_settings
extern const struct setting_type weight_value;            // uint32_t
extern const struct setting_type mode_value;              // int32_t

// The parser of a choice among `words`, whose field is an int32_t.
bool read_choice(const struct setting_type *type, struct arena *arena, const char *text,
                 void *field);
