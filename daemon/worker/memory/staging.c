#include "daemon/worker/memory/staging.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 128 }; // Of the widest vector in OpenCL C.

void staging_init(struct staging *staging, struct device *device) {
    size_t size = (size_t)SLAB_COUNT * SLAB_SIZE;
    bool in_place = device_info(device)->works_in_host_memory;
    staging->bytes = in_place ? aligned_alloc(ALIGNMENT, size) : device_pin(device, size);
    staging->owns_bytes = in_place;
    if (!staging->bytes) return;
    if (in_place) staging->memory = memory_wrap(device, staging->bytes, size, &(struct error){0});
    for (size_t i = 0; i < SLAB_COUNT; i++)
        staging->spare[staging->spare_count++] = staging->bytes + i * SLAB_SIZE;
}

void staging_deinit(struct staging *staging) {
    memory_free(staging->memory);
    if (staging->owns_bytes) free(staging->bytes);
}

void *staging_take(struct staging *staging, struct slab *slab, struct arena *arena, size_t size) {
    if (!slab->bytes && staging->spare_count) slab->bytes = staging->spare[--staging->spare_count];
    if (!slab->bytes || size > SLAB_SIZE - slab->used) return arena_allocate(arena, size, 1);
    char *bytes = slab->bytes + slab->used;
    slab->used += ROUND_UP(size, ALIGNMENT);
    return memset(bytes, 0, size);
}

bool slab_holds(const struct slab *slab, const void *bytes) {
    return (uintptr_t)bytes - (uintptr_t)slab->bytes < slab->used;
}

struct place staging_place(const struct staging *staging, const struct slab *slab,
                           const char *bytes) {
    return slab_holds(slab, bytes) ? (struct place){staging->memory, bytes - staging->bytes}
                                   : (struct place){0};
}

void staging_return(struct staging *staging, struct slab *slab) {
    if (slab->bytes) staging->spare[staging->spare_count++] = slab->bytes;
    *slab = (struct slab){0};
}
