#include "daemon/base/id_map.h"

#include <search.h>
#include <stdlib.h>

#include "daemon/base/log.h"

static int compare(const void *left, const void *right) {
    uint32_t a = ((const struct id_map_entry *)left)->id,
             b = ((const struct id_map_entry *)right)->id;
    return (a > b) - (a < b);
}

void *id_map_find(const struct id_map *map, uint32_t id) {
    void **found = tfind(&(struct id_map_entry){id}, &map->tree, compare);
    return found ? *found : NULL;
}

void id_map_add(struct id_map *map, struct id_map_entry *entry, uint32_t id) {
    entry->id = id;
    LIST_INSERT_HEAD(&map->entries, entry, link);
    if (tsearch(entry, &map->tree, compare)) return;
    log_error("out of memory");
    abort();
}

void id_map_remove(struct id_map *map, struct id_map_entry *entry) {
    LIST_REMOVE(entry, link);
    tdelete(entry, &map->tree, compare);
}
