// Kernels. Those of a plan are built side by side.
#include <stdlib.h>
#include <string.h>

#include "daemon/device/programs.h"

struct kernel *program_kernel(cl_program program, const char *name, struct error *error) {
    cl_int code;
    cl_kernel kernel = clCreateKernel(program, name, &code);
    opencl_check(code, "making a kernel", error);
    return (struct kernel *)kernel;
}

// Takes the program, which may be NULL.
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
        if (error.status && !atomic_exchange(&build->failed, true)) build->error = error;
    }
    return NULL;
}

static struct kernel *kernel_from_memory(struct device *device,
                                         const struct kernel_sources *sources, size_t index,
                                         struct error *error) {
    struct text whole = {0};
    sources->expand(&whole, sources->texts[index]);
    struct digest key = program_key(device, text_string(&whole), device->build_options);
    text_deinit(&whole);
    return kernel_of(programs_find(device->programs, &key), sources->name, error);
}

void kernels_new(struct device *device, const struct kernel_sources *sources,
                 struct kernel **kernels, struct error *error) {
    size_t missing = 0;
    device->kernel_requests++;
    for (size_t i = 0; i < sources->count && !error->status; i++)
        missing += !(kernels[i] = kernel_from_memory(device, sources, i, error));
    if (error->status || !missing) return;

    struct shared_build build = {device, sources, kernels, requester_current()};
    pthread_t others[MOST_COMPILERS];
    size_t count = 0;
    while (count + 1 < MIN(missing, device->compile_slots.usual) &&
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

void kernel_set_value(struct kernel *kernel, unsigned index, const void *value, size_t size,
                      struct error *error) {
    if (error->status) return;
    opencl_check(clSetKernelArg((cl_kernel)kernel, index, size, value), "setting an argument",
                 error);
}

void kernel_set_memory(struct kernel *kernel, unsigned index, struct memory *memory,
                       struct error *error) {
    if (!error->status) kernel_set_value(kernel, index, &memory->handle, sizeof(cl_mem), error);
}
