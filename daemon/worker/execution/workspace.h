// The memory that a job or a batch borrows until it ends.
#pragma once

#include "daemon/device/module.h"
#include "daemon/worker/memory/manager.h"

// All but the first three members start as 0.
struct workspace {
    struct memory_manager *memory;
    struct arena *arena; // The owner's.
    struct error *error; // The owner's. Each call sets it on failure.
    LIST(struct block *) blocks;
    LIST(struct memory *) wraps;       // Buffers that workspace_wrap has made.
    LIST(struct resource *) resources; // Images and samplers.
    struct slab slab; // Host memory that is quick to transfer: see memory/staging.h.
};

// No command that uses the memory may be on the device.
void workspace_deinit(struct workspace *workspace);

// Device memory from the pool.
struct place workspace_allocate(struct workspace *workspace, size_t size);
// Takes a reference to a block, which may be NULL.
struct place workspace_keep(struct workspace *workspace, struct block *block);

// Zeroed host memory for data that travels. It is in the slab if there is room.
void *workspace_allocate_host(struct workspace *workspace, size_t size);
// Where kernels find bytes of that host memory. It has no memory if kernels cannot reach them.
struct place workspace_host_place(const struct workspace *workspace, const char *bytes);
// Makes bytes of the slab a buffer of their own, on a device that works in host memory.
struct place workspace_wrap(struct workspace *workspace, char *bytes, size_t size);
