// Making kernels and setting their arguments. The kernels of one plan are built side by side.
#include <stdlib.h>
#include <string.h>

#include "daemon/device/build.h"
#include "daemon/device/cache_keys.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/driver_cache.h"
#include "daemon/device/loaded_programs.h"
#include "daemon/device/program_loader.h"

// Takes over the reference to `program`, which may be NULL.
static struct kernel *kernel_of(cl_program program, const char *name, struct error *error) {
    if (!program) return NULL;
    struct kernel *kernel = program_kernel(program, name, error);
    clReleaseProgram(program);
    return kernel;
}

// Threads take the sources in turn, until all are built or one has failed.
struct shared_build {
    struct device *device;
    const struct kernel_sources *sources;
    struct kernel **kernels;
    const struct requester *requester;
    _Atomic size_t next;
    atomic_bool failed;
    struct error error; // Written by the thread that sets `failed`.
};

static void *build_missing(void *argument) {
    struct shared_build *build = argument;
    const struct kernel_sources *sources = build->sources;
    requester_set_current(build->requester);
    for (size_t i; !build->failed && (i = build->next++) < sources->count;) {
        if (build->kernels[i]) continue;
        struct error error = {0};
        struct text whole = {0};
        sources->expand(&whole, sources->texts[i]);
        cl_program program = program_obtain(build->device, text_string(&whole),
                                            build->device->build_options, &error);
        build->kernels[i] = kernel_of(program, sources->name, &error);
        text_deinit(&whole);
        if (build->requester->builds) build->requester->builds->done++;
        if (error.status && !atomic_exchange(&build->failed, true)) build->error = error;
    }
    return NULL;
}

bool kernel_is_compiled(struct device *device, const struct kernel_sources *sources, size_t index) {
    struct digest key = source_key(device, sources, index);
    cl_program program = loaded_programs_find(device->programs, &key);
    if (program) clReleaseProgram(program);
    if (program || driver_cache_lacks(device, &key)) return program != NULL;
    size_t size;
    void *binary = disk_cache_get(device->cache, &key, &size);
    free(binary);
    return binary != NULL;
}

static struct kernel *kernel_from_memory(struct device *device,
                                         const struct kernel_sources *sources, size_t index,
                                         struct error *error) {
    struct digest key = source_key(device, sources, index);
    return kernel_of(loaded_programs_find(device->programs, &key), sources->name, error);
}

void kernels_new(struct device *device, const struct kernel_sources *sources,
                 struct kernel **kernels, struct error *error) {
    size_t missing = 0;
    device->kernel_requests++;
    for (size_t i = 0; i < sources->count && !error->status; i++)
        missing += !(kernels[i] = kernel_from_memory(device, sources, i, error));
    if (error->status || !missing) return;

    struct shared_build build = {device, sources, kernels, requester_current()};
    if (build.requester->builds) build.requester->builds->wanted += missing;
    pthread_t others[MOST_BUILDS];
    size_t count = 0;
    while (count + 1 < MIN(missing, device->build_permits.usual) &&
           !pthread_create(&others[count], NULL, build_missing, &build))
        count++;
    build_missing(&build);
    while (count) pthread_join(others[--count], NULL);
    *error = build.error;
}

struct kernel *kernel_copy(const struct kernel *kernel, const char *name, struct error *error) {
    cl_program program = NULL;
    if (error->status) return NULL;
    clGetKernelInfo((cl_kernel)kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, NULL);
    return program_kernel(program, name, error);
}

void kernel_free(struct kernel *kernel) {
    if (kernel) clReleaseKernel((cl_kernel)kernel);
}

size_t kernel_group_limit(const struct device *device, const struct kernel *kernel) {
    size_t limit = (size_t)device->info.max_group_size, required[3] = {0};
    // NVIDIA's driver gives every kernel a limit of 256, and yet makes one fit the size it
    // requires.
    if (device->info.nvidia_capability) {
        clGetKernelWorkGroupInfo((cl_kernel)kernel, device->id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                 sizeof required, required, NULL);
        if (required[0]) return limit;
    }
    clGetKernelWorkGroupInfo((cl_kernel)kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit,
                             &limit, NULL);
    return limit;
}

void kernel_set_value(struct kernel *kernel, unsigned index, const void *value, size_t size,
                      struct error *error) {
    if (error->status) return;
    opencl_check(clSetKernelArg((cl_kernel)kernel, index, size, value), "setting an argument",
                 error);
}

void kernel_set_memory(struct kernel *kernel, unsigned index, struct memory *memory,
                       struct error *error) {
    kernel_set_value(kernel, index, memory ? &memory->handle : NULL, sizeof(cl_mem), error);
}

// Making a sub-buffer shows in the time of a small job, so the memory keeps it for the next job.
void kernel_set_sub_buffer(struct kernel *kernel, unsigned index, struct place place, size_t size,
                           struct error *error) {
    if (error->status) return;
    struct memory *whole = place.memory;
    if (index >= whole->sub_buffer_count)
        whole->sub_buffers = reallocate(whole->sub_buffers, index + 1, sizeof *whole->sub_buffers);
    while (index >= whole->sub_buffer_count)
        whole->sub_buffers[whole->sub_buffer_count++] = (struct sub_buffer){0};
    struct sub_buffer *sub = &whole->sub_buffers[index];
    if (!sub->handle || sub->region.origin != place.offset || sub->region.size != size) {
        if (sub->handle) clReleaseMemObject(sub->handle);
        cl_int code;
        sub->region = (cl_buffer_region){place.offset, size};
        sub->handle =
            clCreateSubBuffer(whole->handle, 0, CL_BUFFER_CREATE_TYPE_REGION, &sub->region, &code);
        if (!opencl_check(code, "taking a part of device memory", error)) return;
    }
    kernel_set_value(kernel, index, &sub->handle, sizeof(cl_mem), error);
}
