// Calls a kernel's machine code on this thread. PoCL compiles each kernel to a function of one
// work-group, in a shared library. Its own threads would call the same function, and waking them
// takes longer than a small launch runs.
#include <dlfcn.h>
#include <stdlib.h>

#include "daemon/device/device_internal.h"
#include "daemon/device/loaded_programs.h"
#include "daemon/device/pocl.h"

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

void direct_kernel_call(const struct direct_kernel *kernel, const void **arguments,
                        struct range groups, size_t round) {
    struct grid_context context = {{groups.first + groups.count, 1, 1}, {0, 0, round}, {1, 1, 1}};
    for (size_t group = groups.first; group < groups.first + groups.count; group++)
        kernel->run_group(arguments, &context, group, 0, 0);
}
