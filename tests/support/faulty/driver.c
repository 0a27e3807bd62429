// Preloaded in front of OpenCL, this makes calls fail as a driver's can.
//
// $CLD_FAULTS names a folder. If that holds a file with a call's name, each call takes a byte off
// the file. The call that finds it empty removes it, and fails.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(call) ((__typeof__(call) *)dlsym(RTLD_NEXT, #call))

static bool fails(const char *call) {
    char path[PATH_MAX];
    struct stat file;
    snprintf(path, sizeof path, "%s/%s", getenv("CLD_FAULTS"), call);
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
    return REAL(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim, global_work_offset,
                                        global_work_size, local_work_size, num_events_in_wait_list,
                                        event_wait_list, event);
}

// Waiting fails after a fault on the device.
cl_int clWaitForEvents(cl_uint num_events, const cl_event *event_list) {
    cl_int code = REAL(clWaitForEvents)(num_events, event_list);
    return fails(__func__) ? CL_OUT_OF_RESOURCES : code;
}
