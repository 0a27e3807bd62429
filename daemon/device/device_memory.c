// Allocating a device's memory, and pinning host memory for it.
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/device/addresses.h"
#include "daemon/device/device_internal.h"

void *device_pin(struct device *device, size_t size) {
    if (device->info.works_in_host_memory) return NULL;
    device->pinned = clCreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, size, NULL, NULL);
    if (device->pinned)
        device->pinned_bytes =
            clEnqueueMapBuffer(device->side.handle, device->pinned, CL_TRUE,
                               CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, NULL);
    return device->pinned_bytes;
}

enum { PIN_PAUSE_US = 500 }; // Between two pieces, for the threads that wait for the driver.

// A driver would unmap a large buffer in one call, which stalls every thread of the worker. So cld
// maps a large one itself, and unmaps it in pieces.
enum { LARGE = 32 << 20, ALIGNMENT = 128 };

struct host_bytes {
    void *bytes;
    size_t size;
};

static void free_host_bytes(cl_mem handle, void *argument) {
    (void)handle;
    struct host_bytes *host = argument;
    if (host->size >= LARGE) deferred_unmap(host->bytes, host->size);
    else free(host->bytes);
    free(host);
}

// Reading weights is a sixth faster from huge pages, which many systems give only on request.
static void ask_for_huge_pages(char *bytes, size_t size) {
    enum { HUGE_PAGE = 2 << 20 };
    size_t skipped = -(uintptr_t)bytes % HUGE_PAGE;
    if (size >= skipped + HUGE_PAGE)
        madvise(bytes + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

// A buffer in memory that cld allocates itself, and whose address it so knows.
static cl_mem buffer_on_host(struct device *device, size_t size, void **bytes, cl_int *code) {
    *bytes = size >= LARGE
                 ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                 : aligned_alloc(ALIGNMENT, ROUND_UP(size, ALIGNMENT));
    *code = CL_OUT_OF_HOST_MEMORY;
    if (!*bytes || *bytes == MAP_FAILED) return NULL;
    ask_for_huge_pages(*bytes, size);
    struct host_bytes *host = duplicate(&(struct host_bytes){*bytes, size}, sizeof *host);
    cl_mem handle = clCreateBuffer(device->context, CL_MEM_USE_HOST_PTR, size, *bytes, code);
    if (handle) clSetMemObjectDestructorCallback(handle, free_host_bytes, host);
    else free_host_bytes(NULL, host);
    return handle;
}

// Without CL_MEM_ALLOC_HOST_PTR, PoCL allocates at a buffer's first use, and aborts if that fails.
static struct memory *make_memory(struct device *device, void *bytes, size_t size,
                                  struct error *error) {
    size_t charged = bytes ? 0 : size;
    cl_int code;
    cl_mem_flags flags = bytes ? CL_MEM_USE_HOST_PTR : is_cpu(device) ? CL_MEM_ALLOC_HOST_PTR : 0;
    cl_mem handle = !bytes && device->info.works_in_host_memory
                        ? buffer_on_host(device, size, &bytes, &code)
                        : clCreateBuffer(device->context, flags, size, bytes, &code);
    if (!opencl_check(code, "allocating device memory", error)) return NULL;
    struct memory *memory = allocate(1, sizeof *memory);
    *memory = (struct memory){device, handle, charged, ++device->memory_ids, .bytes = bytes};
    device->memory += memory->charged;
    return memory;
}

struct supply device_supply(const struct device *device, uint64_t wanted) {
    uint64_t used = device->memory, capacity = device->info.capacity;
    uint64_t free = capacity - MIN(used, capacity);
    if (!device->info.shares_host_memory) return (struct supply){capacity, free};
    uint64_t on_host = headroom(HOST_HEAP, wanted).free, borrowed = device->from_margin;
    return (struct supply){
        capacity, MIN(free, MAX(on_host, GUARANTEED_BYTES - MIN(borrowed, GUARANTEED_BYTES)))};
}

// Allocates on a device whose memory is the host's, and so asks for headroom first.
static struct memory *take_from_host(struct device *device, size_t size, struct error *error) {
    static const struct holder anybody = {.account = UINT64_MAX / 2, .unlimited = true};
    struct error lack = {0};
    bool from_margin =
        !headroom_take(HOST_HEAP, size, &anybody, device->info.description->name, &lack);
    if (from_margin && device->from_margin + size > GUARANTEED_BYTES) {
        *error = lack;
        return NULL;
    }
    struct memory *memory = make_memory(device, NULL, size, error);
    if (memory && (memory->from_margin = from_margin)) device->from_margin += size;
    if (!memory || from_margin || headroom_has_margins()) return memory;
    memory_free(memory);
    error_set(error, CLD_NO_MEMORY,
              "%zu bytes are needed in one piece, and the daemon's rlimits leave no such piece",
              size);
    return NULL;
}

// The limits are checked here, since drivers allocate lazily, and would report a lack of memory
// only in the middle of a job.
struct memory *memory_new(struct device *device, size_t size, struct error *error) {
    const Cld__Device *description = device->info.description;
    uint64_t used = device->memory;
    if (size > description->max_allocation)
        error_set(error, CLD_NO_MEMORY,
                  "%zu bytes are needed in one piece, and %s allows at most %" PRIu64, size,
                  description->name, description->max_allocation);
    if (size + used > device->info.capacity)
        error_set(error, CLD_NO_MEMORY,
                  "%zu bytes are needed, and %" PRIu64 " of the %" PRIu64 " on %s are in use", size,
                  used, device->info.capacity, description->name);
    if (error->status) return NULL;
    struct memory *memory = device->info.shares_host_memory
                                ? take_from_host(device, MAX(size, 1), error)
                                : make_memory(device, NULL, MAX(size, 1), error);
    if (!memory || memory_locate(memory, error)) return memory;
    memory_free(memory);
    return NULL;
}

struct memory *memory_wrap(struct device *device, void *bytes, size_t size, struct error *error) {
    return error->status ? NULL : make_memory(device, bytes, size, error);
}

// Touches each page. Otherwise the driver would fault the pages in while it holds its lock.
static void fault_in(const volatile char *bytes, size_t size) {
    for (size_t at = 0, page = (size_t)getpagesize(); at < size; at += page) (void)bytes[at];
}

// Pins by NVIDIA's extension. The portable way, to wrap the memory and map it, would let a driver
// write to the memory while a client does.
static struct memory *pin_in_pieces(struct device *device, void *bytes, size_t size) {
    enum { MEM_PINNED_NV = 1 << 1 };
    struct memory *pins = NULL;
    for (size_t at = 0, count; at < size; at += count) {
        if (at) usleep(PIN_PAUSE_US);
        count = bytes_in_piece((char *)bytes + at, size - at);
        fault_in((char *)bytes + at, count);
        cl_mem handle = device->create_buffer_nv(device->context, CL_MEM_USE_HOST_PTR,
                                                 MEM_PINNED_NV, count, (char *)bytes + at, NULL);
        if (!handle) {
            memory_free(pins);
            return NULL;
        }
        pins = duplicate(&(struct memory){device, handle, .next_pin = pins}, sizeof *pins);
    }
    return pins;
}

// Integrated GPUs share only whole cache lines or pages with the host, and copy anything else.
struct memory *memory_pin(struct device *device, void *bytes, size_t size) {
    if (device->create_buffer_nv) return pin_in_pieces(device, bytes, size);
    if (!device->info.works_in_pinned_memory) return NULL;
    fault_in(bytes, size);
    return memory_wrap(device, bytes, ROUND_UP(size, (size_t)getpagesize()), &(struct error){0});
}

void memory_free(struct memory *memory) {
    if (!memory) return;
    for (size_t i = 0; i < memory->sub_buffer_count; i++)
        if (memory->sub_buffers[i].handle) clReleaseMemObject(memory->sub_buffers[i].handle);
    free(memory->sub_buffers);
    clReleaseMemObject(memory->handle);
    memory->device->memory -= memory->charged;
    if (memory->from_margin) memory->device->from_margin -= memory->charged;
    if (is_cpu(memory->device) && memory->charged) headroom_note_freed(memory->charged);
    struct memory *next = memory->next_pin;
    free(memory);
    if (next) usleep(PIN_PAUSE_US);
    memory_free(next);
}

uint64_t memory_id(const struct memory *memory) { return memory->id; }

char *memory_bytes(const struct memory *memory) { return memory->bytes; }
