// Things by a id that a client chose. Its memory goes by their count, whatever the numbers.
#pragma once

#include <stdint.h>
#include <sys/queue.h>

// The first member of each thing.
struct id_map_entry {
    uint32_t id;
    LIST_ENTRY(id_map_entry) link;
};

// It starts as {0}, and holds nothing once it is empty again.
struct id_map {
    void *tree;
    LIST_HEAD(, id_map_entry) entries;
};

// NULL if there is none.
void *id_map_find(const struct id_map *map, uint32_t id);
// The id must be free.
void id_map_add(struct id_map *map, struct id_map_entry *entry, uint32_t id);
void id_map_remove(struct id_map *map, struct id_map_entry *entry);

static inline void *id_map_first(const struct id_map *map) { return LIST_FIRST(&map->entries); }

#define ID_MAP_FOREACH(type, thing, map)                                                           \
    for (type *thing = id_map_first(map); thing; thing = (type *)LIST_NEXT(&thing->entry, link))
