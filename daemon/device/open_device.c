// Opening and closing a device.
#include <stdlib.h>
#include <string.h>

#include "daemon/base/confinement.h"
#include "daemon/base/headroom.h"
#include "daemon/base/processors.h"
#include "daemon/device/addresses.h"
#include "daemon/device/cache_layout.h"
#include "daemon/device/clblast_calls.h"
#include "daemon/device/compiler_pool.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/device_query.h"
#include "daemon/device/filesystem.h"
#include "daemon/device/housekeeping.h"
#include "daemon/device/loaded_programs.h"
#include "daemon/device/pocl.h"
#include "daemon/device/thread_pool.h"

bool device_make_folders(const struct worker_settings *settings, struct error *error) {
    char scratch[PATH_MAX];
    folder_make(settings->cache_dir);
    return scratch_create(scratch, settings->cache_dir, error) &&
           !setenv(SCRATCH_VARIABLE, scratch, true);
}

static void configure_drivers(struct device *device, const struct worker_settings *settings) {
    setenv("POCL_CACHE_DIR", device->scratch.path, true);
    // Otherwise PoCL removes a program's files by itself, and its binaries have other names.
    setenv("POCL_KERNEL_CACHE", "1", true);
    if (settings->privacy) setenv("TMPDIR", getenv(SCRATCH_VARIABLE), true);
    // Otherwise PoCL compiles again at the first launch of each size, stalling every other launch.
    // This way the binary that we cache is the finished machine code.
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", true);
    // NVIDIA's binaries are PTX, which its driver compiles once more and keeps here.
    device->nvidia_folder = arena_format(&device->arena, "%s/" NVIDIA_FOLDER, settings->cache_dir);
    setenv("CUDA_CACHE_PATH", device->nvidia_folder, true);
    // Compiler processes hand their work over through that cache. Its size is cld's to bound
    // (eviction.h), so the driver's own limit is set to the largest that it takes.
    setenv("CUDA_CACHE_DISABLE", "0", true);
    setenv("CUDA_CACHE_MAXSIZE", "4294967295", true);
}

static void read_info(struct device *device) {
    struct device_info *info = &device->info;
    const Cld__Device *description = opencl_describe(&device->arena, device->id);
    int width = (int)opencl_number(device->id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    // Mesa's llvmpipe has no vectors, and puts a work-item in each of the CPU's lanes, as a GPU
    // does. Mesa 22 also ends a work-item's loops after 65,535 trips, and a CPU's kernels take
    // more.
    bool cpu = description->kind == CLD__DEVICE_KIND__DEVICE_KIND_CPU && width > 1;
    info->description = description;
    info->vector_bytes = cpu ? 4 * MIN(MAX(width, 4), 16) : 0;
    info->multiprocessors = (int)opencl_multiprocessors(device->id);
    info->max_group_size = (int)opencl_number(device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    info->least_subgroup_size = opencl_least_subgroup_size(device->id);
    info->local_memory = opencl_number(device->id, CL_DEVICE_LOCAL_MEM_SIZE);
    info->sub_buffer_alignment =
        MAX(opencl_number(device->id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, 1);
    info->has_f64 = strstr(description->extensions, "cl_khr_fp64");
    info->works_in_host_memory = cpu;
    info->shares_host_memory = opencl_shares_host_memory(device->id);
    if (strstr(description->extensions, "cl_nv_device_attribute_query") &&
        strstr(description->platform, "NVIDIA"))
        info->nvidia_capability =
            (int)(10 * opencl_number(device->id, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                  opencl_number(device->id, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));

    if (strstr(description->extensions, "cl_nv_create_buffer"))
        device->create_buffer_nv = clGetExtensionFunctionAddressForPlatform(
            opencl_platform(device->id), "clCreateBufferNV");

    // By default a GPU may miss a quotient by 2.5 units, and floor(6 / 3) would be 1.
    bool exact =
        opencl_number(device->id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    device->build_options = exact ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    info->is_simulator = strstr(description->platform, "Oclgrind");
    // Oclgrind cannot run the marks that LLVM leaves where it inlines a restrict pointer.
    if (info->is_simulator) device->build_options = "-w -Drestrict=";
}

static bool open_context(struct device *device, const struct worker_settings *settings,
                         struct error *error) {
    device->cache = disk_cache_open(settings->cache_dir, settings->cache_bytes, settings->privacy);
    if (!scratch_init(&device->scratch, getenv(SCRATCH_VARIABLE), settings->cache_dir, error))
        return false;
    configure_drivers(device, settings);
    device->id = opencl_find_device(settings->device_identity);
    if (!device->id && settings->privacy)
        return error_set(
            error, CLD_DEVICE_LOST,
            "the sandbox does not show the device (%s). If its driver lies outside the "
            "system's folders, add the driver's folders to the daemon's LD_LIBRARY_PATH",
            settings->device_identity);
    if (!device->id)
        return error_set(error, CLD_DEVICE_LOST, "the device (%s) is no longer there",
                         settings->device_identity);
    read_info(device);
    if (device->info.is_simulator) queues_take_turns();
    device->info.capacity = MIN(device->info.description->memory, settings->device_memory);
    if (device->info.shares_host_memory)
        device->info.capacity = MIN(device->info.capacity, host_memory_capacity());
    // The GPU kernels need buffers that are aligned, which a client's memory need not be.
    device->info.works_in_host_memory &= !wants_gpu_kernels(settings->kernels);
    device->info.works_in_pinned_memory = device->info.shares_host_memory &&
                                          !device->info.works_in_host_memory &&
                                          !device->info.is_simulator && !device->create_buffer_nv;
    cl_int code;
    device->context = clCreateContext(NULL, 1, &device->id, NULL, NULL, &code);
    if (!opencl_check(code, "opening the device", error)) return false;
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (!open_queue(device, &device->streams[stream].handle, false, error)) return false;
    return open_queue(device, &device->streams->other, true, error) &&
           open_queue(device, &device->side.handle, true, error);
}

// On a GPU each compiler process costs a context. They may take a sixteenth of its memory.
static size_t spare_contexts(const struct device_info *info) {
    enum { CONTEXT_BYTES = 512 << 20 };
    return info->description->memory / 16 / CONTEXT_BYTES;
}

// PoCL and NVIDIA's driver build one program at a time in a process. So each build gets a process,
// if the device has room for them. Otherwise the threads of one process do all.
//
// A private worker compiles by itself: it serves one client, so a driver's lock stalls nobody else.
// Each build under way is allowed one processor, and one gigabyte of the machine.
static bool start_building(struct device *device, const struct worker_settings *settings,
                           struct error *error) {
    device->is_pocl = pocl_detect(device->info.description);
    size_t count = MIN(MIN(processor_count(), MAX(host_memory_capacity() >> 30, 1)), MOST_BUILDS);
    // Oclgrind can crash if two threads build in one context.
    if (device->info.is_simulator) count = 1;
    size_t contexts = spare_contexts(&device->info);
    bool is_serial = device->is_pocl || device->info.is_simulator;
    bool spreads = device->info.nvidia_capability && contexts > SPARE_PERMITS + 1;
    if (spreads) count = MIN(count, contexts - SPARE_PERMITS);
    semaphore_init(&device->build_permits, device->is_pocl && settings->privacy ? 1 : count);
    pthread_mutex_init(&device->building, NULL);
    size_t threads = is_serial ? 1 : count + SPARE_PERMITS;
    if (!settings->privacy)
        device->compilers = compiler_pool_new(settings, device->scratch.path, threads, spreads);
    device->programs = loaded_programs_new(device);
    device->housekeeping = housekeeping_start(device, error);
    return device->housekeeping;
}

static void start_direct_calls(struct device *device, const struct worker_settings *settings) {
    struct device_info *info = &device->info;
    info->takes_direct_calls =
        device->is_pocl && pocl_convention_is_known(info->description) &&
        info->works_in_host_memory && settings->kernels == KERNELS_AUTO &&
        opencl_number(device->id, CL_DEVICE_EXECUTION_CAPABILITIES) & CL_EXEC_NATIVE_KERNEL;
    if (!info->takes_direct_calls) return;
    // PoCL counts the machine's processors, even those that this process may not use.
    device->threads = thread_pool_new(MIN((size_t)info->multiprocessors, processor_count()));
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        device->streams[stream].threads = device->threads;
}

struct device *device_open(const struct worker_settings *settings, struct error *error) {
    struct device *device = allocate(1, sizeof *device);
    if (!open_context(device, settings, error) || !start_building(device, settings, error) ||
        !locator_init(device, settings, error)) {
        device_close(device);
        return NULL;
    }
    start_direct_calls(device, settings);
    return device;
}

void device_close(struct device *device) {
    if (!device) return;
    thread_pool_free(device->threads);
    housekeeping_stop(device->housekeeping);
    compiler_pool_free(device->compilers);
    blas_release();
    locator_deinit(&device->locator);
    loaded_programs_free(device->programs);
    if (device->pinned_bytes) {
        clEnqueueUnmapMemObject(device->side.handle, device->pinned, device->pinned_bytes, 0, NULL,
                                NULL);
        clFinish(device->side.handle);
    }
    if (device->pinned) clReleaseMemObject(device->pinned);
    if (device->streams->other) clReleaseCommandQueue(device->streams->other);
    for (int stream = 0; stream < STREAM_COUNT && device->streams[stream].handle; stream++)
        clReleaseCommandQueue(device->streams[stream].handle);
    if (device->side.handle) clReleaseCommandQueue(device->side.handle);
    if (device->context) clReleaseContext(device->context);
    disk_cache_close(device->cache);
    scratch_deinit(&device->scratch);
    arena_deinit(&device->arena);
    free(device);
}

// A compiler would abort if its files vanished in the middle of a build.
void device_remove_scratch(struct device *device) {
    compiler_pool_abandon(device->compilers);
    scratch_remove(&device->scratch);
}

void device_note_urgent_job(struct device *device) {
    compiler_pool_note_urgent_job(device->compilers);
}

const struct device_info *device_info(const struct device *device) { return &device->info; }

struct device_counters device_counters(const struct device *device) {
    return (struct device_counters){device->compilations, device->cache_loads, device->memory,
                                    disk_cache_error(device->cache)};
}

struct queue *device_queue(struct device *device, int stream) {
    return stream == SIDE_STREAM ? &device->side : &device->streams[stream];
}
