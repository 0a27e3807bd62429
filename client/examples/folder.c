#include "folder.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "search/util.h"

char *folder_path(const char *folder, const char *name) {
    char *path;
    return checked(asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path);
}

char *folder_text(const char *folder, const char *name) {
    char *path = folder_path(folder, name), *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "re");
    if (!file) err(EXIT_FAILURE, "cannot read %s", path);
    if (getdelim(&text, &capacity, '\0', file) < 0) errx(EXIT_FAILURE, "%s holds no text", path);
    fclose(file);
    free(path);
    return text;
}

struct settings settings_read(const char *folder, const char *name) {
    char *text = folder_text(folder, name);
    struct settings settings = {cJSON_Parse(text), folder_path(folder, name)};
    free(text);
    if (!cJSON_IsObject(settings.root)) errx(EXIT_FAILURE, "%s is no JSON object", settings.path);
    return settings;
}

void settings_deinit(struct settings *settings) {
    cJSON_Delete(settings->root);
    free(settings->path);
}

const cJSON *settings_item(const struct settings *settings, const char *key,
                           cJSON_bool (*is_kind)(const cJSON *)) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(settings->root, key);
    if (!is_kind(item)) errx(EXIT_FAILURE, "%s has no usable \"%s\"", settings->path, key);
    return item;
}

static cJSON_bool is_size(const cJSON *item) {
    return cJSON_IsNumber(item) && item->valueint > 0 && item->valueint == item->valuedouble;
}

int64_t settings_size(const struct settings *settings, const char *key) {
    return settings_item(settings, key, is_size)->valueint;
}
