// Preloaded in front of OpenCL, this makes calls fail as a driver's can.
//
// $CLD_FAULTS names a folder. If that holds a file with a call's name, each call takes a byte off
// the file. The call that finds it empty removes it, and fails. Two more files count there:
//   miscompile   Pairs of lines: a kernel's text, and text of the same
//                length that is compiled in its place.
//   small_groups No kernel takes more than SMALL_GROUP work-items to a group.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(call) ((__typeof__(call) *)dlsym(RTLD_NEXT, #call))

enum { SMALL_GROUP = 96, LINE_SIZE = 100 };

static const char *path_of(char path[PATH_MAX], const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("CLD_FAULTS"), name);
    return path;
}

static bool has_small_groups(void) {
    return !access(path_of((char[PATH_MAX]){0}, "small_groups"), F_OK);
}

static bool fails(const char *call) {
    char path[PATH_MAX];
    struct stat file;
    path_of(path, call);
    if (stat(path, &file) < 0) return false;
    return file.st_size ? truncate(path, file.st_size - 1) != 0 : unlink(path) == 0;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr,
                      cl_int *errcode_ret) {
    if (!fails(__func__)) return REAL(clCreateBuffer)(context, flags, size, host_ptr, errcode_ret);
    if (errcode_ret) *errcode_ret = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return NULL;
}

// A driver that allocates lazily reports a lack of memory at the launch.
cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event) {
    if (fails(__func__)) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (local_work_size && *local_work_size > SMALL_GROUP && has_small_groups())
        return CL_INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim, global_work_offset,
                                        global_work_size, local_work_size, num_events_in_wait_list,
                                        event_wait_list, event);
}

cl_int clEnqueueNativeKernel(cl_command_queue command_queue, void (*user_func)(void *), void *args,
                             size_t cb_args, cl_uint num_mem_objects, const cl_mem *mem_list,
                             const void **args_mem_loc, cl_uint num_events_in_wait_list,
                             const cl_event *event_wait_list, cl_event *event) {
    if (fails(__func__)) return CL_OUT_OF_HOST_MEMORY;
    return REAL(clEnqueueNativeKernel)(command_queue, user_func, args, cb_args, num_mem_objects,
                                       mem_list, args_mem_loc, num_events_in_wait_list,
                                       event_wait_list, event);
}

// Only an argument that is NULL can fail, so a test can tell whether launches pass any.
cl_int clSetKernelArg(cl_kernel kernel, cl_uint arg_index, size_t arg_size, const void *arg_value) {
    if (!arg_value && fails(__func__)) return CL_INVALID_ARG_VALUE;
    return REAL(clSetKernelArg)(kernel, arg_index, arg_size, arg_value);
}

// Waiting fails after a fault on the device.
cl_int clWaitForEvents(cl_uint num_events, const cl_event *event_list) {
    cl_int code = REAL(clWaitForEvents)(num_events, event_list);
    return fails(__func__) ? CL_OUT_OF_RESOURCES : code;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info param_name, size_t param_value_size,
                                void *param_value, size_t *param_value_size_ret) {
    cl_int code = REAL(clGetKernelWorkGroupInfo)(kernel, device, param_name, param_value_size,
                                                 param_value, param_value_size_ret);
    if (param_name == CL_KERNEL_WORK_GROUP_SIZE && param_value && has_small_groups())
        *(size_t *)param_value = SMALL_GROUP;
    return code;
}

// cld's sources come as one string that ends in a NUL.
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret) {
    FILE *file = fopen(path_of((char[PATH_MAX]){0}, "miscompile"), "re");
    if (!file)
        return REAL(clCreateProgramWithSource)(context, count, strings, lengths, errcode_ret);
    char *source = strdup(strings[0]), right[LINE_SIZE], wrong[LINE_SIZE];
    while (fgets(right, sizeof right, file) && fgets(wrong, sizeof wrong, file)) {
        size_t length = strcspn(right, "\n");
        char *at = memmem(source, strlen(source), right, length);
        if (at) memcpy(at, wrong, length);
    }
    fclose(file);
    cl_program program =
        REAL(clCreateProgramWithSource)(context, 1, (const char *[]){source}, NULL, errcode_ret);
    free(source);
    return program;
}
