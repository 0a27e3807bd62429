// What the files of this folder share.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdatomic.h>

#include "daemon/base/fair_semaphore.h"
#include "daemon/base/text.h"
#include "daemon/device/cache.h"
#include "daemon/device/device.h"
#include "daemon/device/scratch.h"

enum { MOST_COMPILERS = 8 }; // At work at once, but for the spare slots.

struct queue {
    // Timing slows transfers down, so it has a queue of its own, which takes over when asked.
    cl_command_queue handle, other;
    bool timed;
};

struct memory {
    struct device *device;
    cl_mem handle;
    size_t charged;
    uint64_t id;
    struct part {
        cl_mem handle;
        cl_buffer_region region;
    } * parts; // By the index of the argument that last was each. See kernel_set_sub_buffer.
    size_t part_count;
    bool from_margin; // See GUARANTEED_BYTES.
    struct memory *next_pin;
};

// The driver serves no other thread while it pins or unpins host memory, so that is done in pieces,
// which end at the multiples of this address. No transfer may span two.
#define PINNED_PIECE ((size_t)16 << 20)

static inline size_t bytes_in_piece(const void *start, size_t size) {
    return MIN(size, PINNED_PIECE - (uintptr_t)start % PINNED_PIECE);
}

struct device {
    cl_device_id id;
    cl_context context;
    struct queue lanes[STREAM_COUNT], side;
    // From cl_nv_create_buffer, or NULL.
    cl_mem (*create_buffer_nv)(cl_context, cl_mem_flags, cl_bitfield, size_t, void *, cl_int *);
    cl_mem pinned;
    void *pinned_bytes;
    struct device_info info;
    const char *build_options;
    struct arena arena;
    _Atomic uint64_t compilations, cache_loads, memory, memory_ids;
    _Atomic uint64_t from_margin; // Bytes.

    struct cache *cache;
    const char *nvidia_folder;
    struct scratch scratch;
    struct programs *programs;
    struct fair_semaphore compile_slots;
    struct compilers *compilers; // NULL if this process compiles by itself.
    struct housekeeping *housekeeping;
    _Atomic uint64_t kernel_requests;
    _Atomic uint32_t ready_routines; // A bit for each routine and type that CLBlast has built.

    bool is_pocl;             // See pocl.h.
    pthread_mutex_t building; // Guards the next two. See source_build_begin.
    uint64_t builds;
    bool keeps_builds;
};

// True for CL_SUCCESS. Otherwise it sets the error, with the code's name.
bool opencl_check(cl_int code, const char *action, struct error *error);
const char *opencl_error_name(cl_int code);

bool opencl_find_device(uint32_t platform_index, uint32_t device_index, cl_device_id *device);
Cld__Device *opencl_describe(struct arena *arena, cl_device_id device);
// Any numeric property of up to 64 bits, or 0.
uint64_t opencl_number(cl_device_id device, cl_device_info property);
// Whether its memory is the host's: a CPU, or a GPU that is integrated.
bool opencl_shares_host_memory(cl_device_id device);
char *opencl_text(struct arena *arena, cl_device_id device, cl_device_info property);
// What people read of a device, beyond what cld itself needs.
void opencl_add_facts(struct arena *arena, cl_device_id device, Cld__Device *description);

// The key of an entry that holds for this device and driver only.
struct digest cache_key(const struct device *device, const char *kind, const char *text);
struct digest program_key(const struct device *device, const char *source, const char *options);

// These make the folders that a driver needs again, and fail if it could not write there now.
bool device_can_load(struct device *device, struct error *error);
bool device_can_compile(struct device *device, struct error *error);

struct loaded_program {
    cl_program handle; // NULL after a failure.
    uint64_t number;   // From pocl_rename, or 0.
};

// A new reference. It may wait for a compiler, in the turn of this thread's requester.
cl_program program_obtain(struct device *device, const char *source, const char *options,
                          struct error *error);
cl_program build_binary(struct device *device, const void *binary, size_t size, const char *options,
                        struct error *error);
// Like build_binary, for a program that will run. It may change the binary, which stays valid.
struct loaded_program program_from_binary(struct device *device, void *binary, size_t size,
                                          const char *options, struct error *error);
struct text program_binary(cl_program program);
struct text program_log(const struct device *device, cl_program program);
struct kernel *program_kernel(cl_program program, const char *name, struct error *error);

// These enclose a build from source in this process. The first gives the options to build with.
// With PoCL the program must be released before the second, and only its binary is of use.
const char *source_build_begin(struct device *device, struct arena *arena, const char *options);
void source_build_end(struct device *device, const struct text *binary);
struct text compile_to_binary(struct device *device, const char *source, const char *options,
                              struct error *error);

struct housekeeping *housekeeping_start(struct device *device, struct error *error);
void housekeeping_stop(struct housekeeping *housekeeping);
void blas_release(void);
