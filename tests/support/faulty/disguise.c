// Preloaded in front of OpenCL, this lets a device pass for another.
//
// $CLD_DISGUISES names a folder. A file there is named after the first letter of a device's real
// name and a property's number, such as p4096. It holds the bytes that the device then answers.
// A file splice.cl there is put into every program that holds the file's first line, before that
// line.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(call) ((__typeof__(call) *)dlsym(RTLD_NEXT, #call))

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret) {
    char name[PATH_MAX] = "", path[PATH_MAX], answer[PATH_MAX];
    REAL(clGetDeviceInfo)(device, CL_DEVICE_NAME, sizeof name, name, NULL);
    snprintf(path, sizeof path, "%s/%c%u", getenv("CLD_DISGUISES"), name[0], param_name);
    FILE *file = fopen(path, "re");
    if (!file)
        return REAL(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                     param_value_size_ret);
    size_t size = fread(answer, 1, sizeof answer, file);
    fclose(file);
    if (param_value && size > param_value_size) return CL_INVALID_VALUE;
    if (param_value) memcpy(param_value, answer, size);
    if (param_value_size_ret) *param_value_size_ret = size;
    return CL_SUCCESS;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret) {
    char path[PATH_MAX], line[PATH_MAX], splice[1 << 14] = "";
    snprintf(path, sizeof path, "%s/splice.cl", getenv("CLD_DISGUISES"));
    FILE *file = count == 1 && !lengths ? fopen(path, "re") : NULL;
    const char *rest = file && fgets(line, sizeof line, file) ? strstr(*strings, line) : NULL;
    size_t size = rest ? fread(splice, 1, sizeof splice, file) : 0;
    if (file) fclose(file);
    if (!rest)
        return REAL(clCreateProgramWithSource)(context, count, strings, lengths, errcode_ret);
    const char *parts[] = {*strings, splice, rest};
    size_t sizes[] = {rest - *strings, size, strlen(rest)};
    return REAL(clCreateProgramWithSource)(context, 3, parts, sizes, errcode_ret);
}
