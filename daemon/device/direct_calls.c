// Calls kernels' machine code. PoCL compiles each kernel to a function of one
// work-group, in a shared library. Its own threads would call the same function, and waking them
// takes longer than a small launch runs.
#include <dlfcn.h>
#include <stdlib.h>

#include "daemon/device/device_internal.h"
#include "daemon/device/loaded_programs.h"
#include "daemon/device/pocl.h"
#include "daemon/device/thread_pool.h"

// PoCL's struct pocl_context. Its releases differ only in `rest`, which serves printf and
// get_work_dim, and no generated kernel.
struct grid_context {
    size_t groups[3], offsets[3], group_size[3];
    size_t rest[16];
};

struct direct_kernel {
    void *library;
    void (*run_group)(const void **arguments, struct grid_context *, size_t x, size_t y, size_t z);
};

struct direct_kernel *direct_kernel_new(struct device *device, const struct kernel *kernel,
                                        const char *name) {
    cl_program program = NULL;
    clGetKernelInfo((cl_kernel)kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, NULL);
    struct direct_kernel direct = {0};
    direct.run_group =
        pocl_open_kernel(device->scratch.path, loaded_programs_number(device->programs, program),
                         name, &direct.library);
    if (direct.run_group) return duplicate(&direct, sizeof direct);
    if (direct.library) dlclose(direct.library);
    return NULL;
}

void direct_kernel_free(struct direct_kernel *kernel) {
    if (kernel) dlclose(kernel->library);
    free(kernel);
}

void direct_call_run(const struct direct_call *call) {
    const void *arguments[MAX_KERNEL_BUFFERS + 1];
    for (size_t i = 0; i < call->buffer_count; i++) arguments[i] = &call->buffers[i];
    arguments[call->buffer_count] = call->numbers;
    size_t end = call->groups.first + call->groups.count;
    struct grid_context context = {{end, 1, 1}, {0, 0, call->round}, {1, 1, 1}};
    for (size_t group = call->groups.first; group < end; group++)
        call->kernel->run_group(arguments, &context, group, 0, 0);
}

void queue_call(struct queue *queue, const struct direct_call *call, struct error *error) {
    if (queue->calls && call_list_add(queue->calls, call)) return;
    queue_submit_calls(queue, error);
    queue->calls = call_list_new(queue->threads);
    call_list_add(queue->calls, call);
}

static void run_calls(void *list) { call_list_run(*(struct call_list **)list); }

// A native kernel is a function of the host, which one of the driver's threads calls in its turn.
void queue_submit_calls(struct queue *queue, struct error *error) {
    struct call_list *list = queue->calls;
    if (!list) return;
    queue->calls = NULL;
    if (error->status ||
        !opencl_check(clEnqueueNativeKernel(queue->handle, run_calls, (void *)&list, sizeof(void *),
                                            0, NULL, NULL, 0, NULL, NULL),
                      "launching kernels", error))
        call_list_free(list);
}
