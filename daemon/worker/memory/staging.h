// Slabs of host memory that the device reaches directly. A small transfer through a slab takes
// half as long as through ordinary memory, and on a CPU the kernels work in the slab itself.
#pragma once

#include "daemon/device/device.h"

enum { SLAB_SIZE = 512 << 10, SLAB_COUNT = 16 };

struct staging {
    char *spare[SLAB_COUNT];
    size_t spare_count;
    char *bytes;
    bool owns_bytes;
    struct memory *memory; // The same bytes, where kernels can work in them. Otherwise NULL.
};

void staging_init(struct staging *staging, struct device *device);
void staging_deinit(struct staging *staging);

// The slab that one job has borrowed. It starts as {0}.
struct slab {
    char *bytes;
    size_t used;
};

// Zeroed memory from the slab or, if there is no room or no slab to spare, from the arena.
void *staging_take(struct staging *staging, struct slab *slab, struct arena *arena, size_t size);
bool slab_holds(const struct slab *slab, const void *bytes);
// Where kernels find these bytes of the slab. It has no memory if kernels cannot reach them.
struct place staging_place(const struct staging *staging, const struct slab *slab,
                           const char *bytes);
void staging_return(struct staging *staging, struct slab *slab);
