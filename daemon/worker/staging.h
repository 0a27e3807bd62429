// Slabs of host memory that the device reaches directly. A small transfer through one takes half
// as long as one through ordinary memory, and on a CPU the kernels work in the slab itself.
#pragma once

#include "daemon/device/device.h"

enum { SLAB_SIZE = 512 << 10, SLAB_COUNT = 16 };

// It starts as {0}.
struct staging {
    char *spare[SLAB_COUNT];
    size_t spare_count;
    char *bytes;
    bool owns_bytes;
    struct memory *memory; // The same bytes, where kernels can work in them. Otherwise NULL.
};

void staging_init(struct staging *staging, struct device *device);
void staging_deinit(struct staging *staging);

// What one job has borrowed. It starts as {0}.
struct slab {
    char *bytes;
    size_t used;
};

// Zeroed memory from the slab or, if there is no room or no slab to spare, from the arena.
void *staging_take(struct staging *staging, struct slab *slab, struct arena *arena, size_t size);
bool slab_holds(const struct slab *slab, const void *bytes);
// Where kernels can reach these bytes, if they can.
struct place staging_place(const struct staging *staging, const struct slab *slab,
                           const char *bytes);
void staging_return(struct staging *staging, struct slab *slab);
