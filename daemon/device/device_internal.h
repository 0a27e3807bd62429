// The structs behind the opaque types of device.h. Kernels and events are OpenCL's own handles.
#pragma once

#include <stdatomic.h>

#include "daemon/base/fair_semaphore.h"
#include "daemon/device/device.h"
#include "daemon/device/disk_cache.h"
#include "daemon/device/opencl.h"
#include "daemon/device/scratch.h"

enum { MOST_BUILDS = 8 }; // Under way at once, not counting those with spare permits.

struct queue {
    // Timing slows transfers down, so stream 0 has a timed and an untimed queue. `handle` is the
    // queue in use, and queue_set_timed swaps the two.
    cl_command_queue handle, other;
    bool timed;
    struct thread_pool *threads; // The device's.
    struct call_list *calls;     // Those that queue_call has collected, or NULL.
};

bool open_queue(struct device *device, cl_command_queue *queue, bool timed, struct error *error);
// From now on, only one thread at a time starts a queue or waits for one.
void queues_take_turns(void);

struct sub_buffer {
    cl_mem handle;
    cl_buffer_region region;
};

struct memory {
    struct device *device;
    cl_mem handle;
    size_t charged; // The bytes that count against the device's capacity.
    uint64_t id;
    uint64_t address;               // On the device, or 0. See addresses.h.
    char *bytes;                    // On the host, or NULL if only the driver knows.
    struct sub_buffer *sub_buffers; // The latest for each index of kernel_set_sub_buffer.
    size_t sub_buffer_count;
    bool from_margin;        // Taken from the headroom's margin. See GUARANTEED_BYTES.
    struct memory *next_pin; // The next piece of pinned memory.
};

// The driver serves no other thread while it pins or unpins host memory, so memory is pinned in
// pieces, which end at the addresses that are multiples of this size. No transfer may span two.
#define PINNED_PIECE ((size_t)16 << 20)

static inline size_t bytes_in_piece(const void *start, size_t size) {
    return MIN(size, PINNED_PIECE - (uintptr_t)start % PINNED_PIECE);
}

// A direct-mapped cache of the results of source_key, by the digests of the abridged texts.
struct source_keys {
    pthread_mutex_t lock;
    struct {
        struct digest abridged, key;
    } entries[4096];
};

// What finds the addresses of buffers: see addresses.h.
struct locator {
    pthread_mutex_t lock;
    _Atomic bool needs_kernel;
    struct kernel *_Atomic kernel; // NULL until it has passed its self-test.
    struct queue queue;
    struct memory answer; // Only a handle: it does not count as the device's memory in use.
};

struct device {
    cl_device_id id;
    cl_context context;
    struct queue streams[STREAM_COUNT], side;
    // From the extension cl_nv_create_buffer, or NULL.
    cl_mem (*create_buffer_nv)(cl_context, cl_mem_flags, cl_bitfield, size_t, void *, cl_int *);
    cl_mem pinned; // The buffer of device_pin.
    void *pinned_bytes;
    struct locator locator;
    struct device_info info;
    const char *build_options; // For cld's own kernels.
    struct arena arena;
    _Atomic uint64_t compilations, cache_loads, memory, memory_ids;
    _Atomic uint64_t from_margin; // The bytes of all memory that is `from_margin`.

    struct disk_cache *cache;
    const char *nvidia_folder;
    struct scratch scratch;
    struct loaded_programs *programs;
    struct source_keys source_keys;
    struct fair_semaphore build_permits;
    struct compiler_pool *compilers; // NULL if this process compiles by itself.
    struct housekeeping *housekeeping;
    struct thread_pool *threads;      // NULL unless it takes direct calls.
    _Atomic uint64_t kernel_requests; // Calls of kernels_new.
    _Atomic uint32_t ready_routines;  // A bit for each routine and type that CLBlast has built.

    bool is_pocl;             // See pocl.h.
    pthread_mutex_t building; // Held from source_build_begin to source_build_end.
    uint64_t builds;          // Guarded by `building`.
    bool keeps_builds;        // PoCL's files of builds are in use. Guarded by `building`.
};

static inline bool is_cpu(const struct device *device) {
    return device->info.description->kind == CLD__DEVICE_KIND__DEVICE_KIND_CPU;
}
