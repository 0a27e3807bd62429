#include "daemon/device/addresses.h"

#include <stdlib.h>

#include "daemon/device/device_internal.h"

// OpenCL lets a driver move a buffer that no command names. NVIDIA's release 580 has been seen to
// refuse a new buffer rather than evict an old one. PoCL's buffers are the host's own memory, so it
// stands in for NVIDIA's driver where it runs the GPU kernels.
static bool has_fixed_addresses(const struct device *device,
                                const struct worker_settings *settings) {
    enum { FIRST_NVIDIA_RELEASE = 580, DECIMAL = 10 };
    const struct device_info *info = &device->info;
    if (settings->privacy) return false;
    if (device->is_pocl) return wants_gpu_kernels(settings->kernels);
    return info->nvidia_capability && settings->kernels != KERNELS_PORTABLE &&
           strtol(info->description->driver, NULL, DECIMAL) >= FIRST_NVIDIA_RELEASE;
}

bool locator_init(struct device *device, const struct worker_settings *settings,
                  struct error *error) {
    struct locator *locator = &device->locator;
    device->info.has_fixed_addresses = has_fixed_addresses(device, settings);
    if (!device->info.has_fixed_addresses) return true;
    pthread_mutex_init(&locator->lock, NULL);
    cl_int code;
    locator->queue = clCreateCommandQueue(device->context, device->id, 0, &code);
    if (!opencl_check(code, "making a queue", error)) return false;
    locator->answer = clCreateBuffer(device->context, 0, sizeof(cl_ulong), NULL, &code);
    return opencl_check(code, "allocating device memory", error);
}

void locator_deinit(struct locator *locator) {
    kernel_free(locator->kernel);
    if (locator->answer) clReleaseMemObject(locator->answer);
    if (locator->queue) clReleaseCommandQueue(locator->queue);
}

bool device_needs_locator(const struct device *device) {
    return device->info.has_fixed_addresses && !device->locator.kernel;
}

void device_set_locator(struct device *device, struct kernel *taken) {
    if (!atomic_compare_exchange_strong(&device->locator.kernel, &(struct kernel *){NULL}, taken))
        kernel_free(taken);
}

bool memory_locate(struct memory *memory, struct error *error) {
    struct locator *locator = &memory->device->locator;
    struct kernel *kernel = locator->kernel;
    if (!kernel) return true;
    pthread_mutex_lock(&locator->lock);
    kernel_set_memory(kernel, 0, memory, error);
    kernel_set_value(kernel, 1, &locator->answer, sizeof(cl_mem), error);
    queue_launch(&(struct queue){locator->queue}, kernel, (struct range){0, 1}, 0, 1, NULL, error);
    if (!error->status)
        opencl_check(clEnqueueReadBuffer(locator->queue, locator->answer, CL_TRUE, 0,
                                         sizeof memory->address, &memory->address, 0, NULL, NULL),
                     "allocating device memory", error);
    pthread_mutex_unlock(&locator->lock);
    return !error->status;
}

uint64_t memory_address(const struct memory *memory) { return memory->address; }
