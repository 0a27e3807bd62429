// A map from ids that a client chose to objects. It allocates nothing.
#pragma once

#include <stdint.h>
#include <sys/queue.h>

// Each object has one as its first member, named `entry`.
struct id_map_entry {
    uint32_t id;
    struct id_map_entry *children[2];
    LIST_ENTRY(id_map_entry) link;
};

// A map starts as {0}, and needs no freeing once it is empty again.
struct id_map {
    struct id_map_entry *root;
    LIST_HEAD(, id_map_entry) entries;
};

// The object with this id, or NULL.
void *id_map_find(const struct id_map *map, uint32_t id);
// The id must not be in use.
void id_map_add(struct id_map *map, struct id_map_entry *entry, uint32_t id);
void id_map_remove(struct id_map *map, struct id_map_entry *entry);

static inline void *id_map_first(const struct id_map *map) { return LIST_FIRST(&map->entries); }

#define ID_MAP_FOREACH(type, object, map)                                                          \
    for (type *object = id_map_first(map); object; object = (type *)LIST_NEXT(&object->entry, link))
