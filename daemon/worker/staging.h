// Slabs of host memory that the device reaches directly. A small transfer through one takes half
// as long as one through ordinary memory.
#pragma once

#include "daemon/device/device.h"

enum { SLAB_SIZE = 128 << 10, SLAB_COUNT = 16 };

// It starts as {0}.
struct staging {
    char *spare[SLAB_COUNT];
    size_t spare_count;
};

void staging_init(struct staging *staging, struct device *device);

// What one job has borrowed. It starts as {0}.
struct slab {
    char *bytes;
    size_t used;
};

// Zeroed memory from the slab or, if there is no room or no slab to spare, from the arena.
void *staging_take(struct staging *staging, struct slab *slab, struct arena *arena, size_t size);
void staging_return(struct staging *staging, struct slab *slab);
