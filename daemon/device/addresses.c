#include "daemon/device/addresses.h"

#include <stdlib.h>

#include "daemon/base/log.h"

// OpenCL lets a driver move a buffer that no command names. NVIDIA's release 580 has been seen to
// refuse a new buffer rather than evict an old one. PoCL's buffers are the host's own memory, so it
// stands in for NVIDIA's driver where it runs the GPU kernels.
static bool has_fixed_addresses(const struct device *device,
                                const struct worker_settings *settings) {
    enum { FIRST_NVIDIA_RELEASE = 580 };
    const struct device_info *info = &device->info;
    if (settings->privacy) return false;
    if (device->is_pocl) return wants_gpu_kernels(settings->kernels);
    return info->nvidia_capability && settings->kernels != KERNELS_PORTABLE &&
           strtol(info->description->driver, NULL, 10) >= FIRST_NVIDIA_RELEASE;
}

bool locator_init(struct device *device, const struct worker_settings *settings,
                  struct error *error) {
    struct locator *locator = &device->locator;
    if (!has_fixed_addresses(device, settings)) return true;
    locator->needs_kernel = true;
    pthread_mutex_init(&locator->lock, NULL);
    if (!open_queue(device, &locator->queue.handle, false, error)) return false;
    cl_int code;
    locator->answer.handle = clCreateBuffer(device->context, 0, sizeof(cl_ulong), NULL, &code);
    return opencl_check(code, "allocating device memory", error);
}

void locator_deinit(struct locator *locator) {
    kernel_free(locator->kernel);
    if (locator->answer.handle) clReleaseMemObject(locator->answer.handle);
    if (locator->queue.handle) clReleaseCommandQueue(locator->queue.handle);
}

bool device_needs_locator(const struct device *device) { return device->locator.needs_kernel; }

// Runs the kernel, and reads its answer. If `start` is not 0, the launch does not name the answer's
// buffer. The caller holds the lock.
static uint64_t ask(struct locator *locator, struct kernel *kernel, struct memory *memory,
                    cl_ulong start, struct error *error) {
    cl_ulong answer = 0;
    kernel_set_memory(kernel, 0, memory, error);
    kernel_set_memory(kernel, 1, start ? NULL : &locator->answer, error);
    kernel_set_value(kernel, 2, &start, sizeof start, error);
    queue_launch(&locator->queue, kernel, (struct range){0, 1}, 0, 1, NULL, error);
    queue_read(&locator->queue, &answer, (struct place){&locator->answer}, sizeof answer, error);
    queue_finish(&locator->queue, error);
    return answer;
}

// NULL must be the address 0, and a read must see what a launch wrote to a buffer that it did not
// name.
static bool passes_self_test(struct locator *locator, struct kernel *kernel, struct error *error) {
    if (ask(locator, kernel, NULL, 0, error)) return false;
    cl_ulong start = ask(locator, kernel, &locator->answer, 0, error) / sizeof start;
    return start && ask(locator, kernel, NULL, start, error) == start;
}

void device_set_locator(struct device *device, const struct kernel *built, const char *name) {
    struct locator *locator = &device->locator;
    struct error error = {0};
    pthread_mutex_lock(&locator->lock);
    struct kernel *kernel = locator->needs_kernel ? kernel_copy(built, name, &error) : NULL;
    if (kernel && passes_self_test(locator, kernel, &error)) locator->kernel = kernel;
    else kernel_free(kernel);
    // After a lack of memory, the next plan tries again.
    if (locator->needs_kernel && error.status != CLD_NO_MEMORY) {
        locator->needs_kernel = false;
        if (!locator->kernel) log_warning("passing addresses fails its self-test, and is not used");
    }
    pthread_mutex_unlock(&locator->lock);
}

bool memory_locate(struct memory *memory, struct error *error) {
    struct locator *locator = &memory->device->locator;
    if (!locator->kernel) return true;
    pthread_mutex_lock(&locator->lock);
    memory->address = ask(locator, locator->kernel, memory, 0, error);
    pthread_mutex_unlock(&locator->lock);
    if (error->status != CLD_NO_MEMORY) return !error->status;
    *error = (struct error){0};
    return error_set(error, CLD_NO_MEMORY,
                     "%zu bytes are needed, and the driver of %s has no room for them",
                     memory->charged, memory->device->info.description->name);
}

uint64_t memory_address(const struct memory *memory) { return memory->address; }
