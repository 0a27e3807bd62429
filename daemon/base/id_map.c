// The map is a digital search tree, whose nodes are the entries themselves. The bits of an id spell
// the way down to it, so no choice of ids makes the tree deeper than 32.
#include "daemon/base/id_map.h"

#include <assert.h>
#include <stddef.h>

// The pointer that leads to the entry with this id, or would lead to it.
static struct id_map_entry **locate(struct id_map_entry **root, uint32_t id) {
    struct id_map_entry **at = root;
    for (uint32_t bits = id; *at && (*at)->id != id; bits >>= 1) at = &(*at)->children[bits & 1];
    return at;
}

void *id_map_find(const struct id_map *map, uint32_t id) {
    struct id_map_entry *root = map->root;
    return *locate(&root, id);
}

void id_map_add(struct id_map *map, struct id_map_entry *entry, uint32_t id) {
    *entry = (struct id_map_entry){id};
    LIST_INSERT_HEAD(&map->entries, entry, link);
    *locate(&map->root, id) = entry;
}

// Any leaf below an entry can take its place, since the leaf's id begins with the same bits.
void id_map_remove(struct id_map *map, struct id_map_entry *entry) {
    LIST_REMOVE(entry, link);
    struct id_map_entry **place = locate(&map->root, entry->id), **lowest = place;
    assert(*place == entry);
    while ((*lowest)->children[0] || (*lowest)->children[1])
        lowest = &(*lowest)->children[!(*lowest)->children[0]];
    struct id_map_entry *leaf = *lowest;
    *lowest = NULL;
    if (leaf == entry) return;
    leaf->children[0] = entry->children[0];
    leaf->children[1] = entry->children[1];
    *place = leaf;
}
