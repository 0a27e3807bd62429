// Reads the files that a model is published with. These calls exit when they fail.
#pragma once

#include <cJSON.h>
#include <stdint.h>

// The caller frees the result of each of these two calls.
char *folder_path(const char *folder, const char *name);
char *folder_text(const char *folder, const char *name);

// A JSON object, and where it came from.
struct settings {
    cJSON *root;
    char *path;
};

struct settings settings_read(const char *folder, const char *name);
void settings_deinit(struct settings *settings);

// `is_kind` is one of cJSON's tests, such as cJSON_IsArray.
const cJSON *settings_item(const struct settings *settings, const char *key,
                           cJSON_bool (*is_kind)(const cJSON *));
// Reads a setting that must be a whole number above zero.
int64_t settings_size(const struct settings *settings, const char *key);
