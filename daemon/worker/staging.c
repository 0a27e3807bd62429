#include "daemon/worker/staging.h"

#include <string.h>

enum { ALIGNMENT = 64 };

void staging_init(struct staging *staging, struct device *device) {
    char *bytes = device_pin(device, (size_t)SLAB_COUNT * SLAB_SIZE);
    for (size_t i = 0; bytes && i < SLAB_COUNT; i++)
        staging->spare[staging->spare_count++] = bytes + i * SLAB_SIZE;
}

void *staging_take(struct staging *staging, struct slab *slab, struct arena *arena, size_t size) {
    if (!slab->bytes && staging->spare_count) slab->bytes = staging->spare[--staging->spare_count];
    if (!slab->bytes || size > SLAB_SIZE - slab->used) return arena_allocate(arena, size, 1);
    char *bytes = slab->bytes + slab->used;
    slab->used += ROUND_UP(size, ALIGNMENT);
    return memset(bytes, 0, size);
}

void staging_return(struct staging *staging, struct slab *slab) {
    if (slab->bytes) staging->spare[staging->spare_count++] = slab->bytes;
    *slab = (struct slab){0};
}
