// Preloaded in front of OpenCL, this shows which process compiles, and holds compiling at a gate.
//
// $CLD_COMPILER names a folder. Each compilation adds a line to the file `log` there, with the name
// and the id of its process. These files steer it while they exist:
//   gate        A compilation waits. If the file has text, only a source with that text does.
//   fatal       A compilation kills its process. Text in the file selects sources, as in `gate`.
//   hog         A compilation takes more and more memory.
//   no_context  Helpers get no context.
// With $CLD_AS_NVIDIA the driver passes for that of an NVIDIA GPU of that many GiB, and so compiles
// a binary once more, unless $CUDA_CACHE_PATH has it with the same options.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define REAL(call) ((__typeof__(call) *)dlsym(RTLD_NEXT, #call))
#define NAME_SIZE 16

enum { HOG_STEP_MIB = 16, HOG_MOST_MIB = 4 << 10 };

static _Thread_local bool is_from_binary;
static _Thread_local unsigned long binary_hash;

static const char *control_file(char path[PATH_MAX], const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("CLD_COMPILER"), name);
    return path;
}

static bool exists(const char *name) {
    return !access(control_file((char[PATH_MAX]){0}, name), F_OK);
}

static const char *process_name(char name[NAME_SIZE]) {
    prctl(PR_GET_NAME, name);
    return name;
}

static unsigned long hash(unsigned long sum, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) sum = sum * 1000003 + ((const unsigned char *)bytes)[i];
    return sum;
}

static bool applies(const char *name, const char *source) {
    char text[64] = "";
    FILE *file = fopen(control_file((char[PATH_MAX]){0}, name), "re");
    if (!file) return false;
    bool matches = !fgets(text, sizeof text, file) || strstr(source, text);
    fclose(file);
    return matches;
}

static void compile(const char *source) {
    FILE *log = fopen(control_file((char[PATH_MAX]){0}, "log"), "ae");
    if (!log) abort();
    fprintf(log, "%s %d\n", process_name((char[NAME_SIZE]){0}), getpid());
    fclose(log);
    if (applies("fatal", source)) _exit(EXIT_FAILURE);
    while (applies("gate", source)) usleep(5000);
    for (int taken_mib = 0; exists("hog"); taken_mib += HOG_STEP_MIB) {
        if (taken_mib > HOG_MOST_MIB) abort();
        if (mmap(NULL, HOG_STEP_MIB << 20, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
            abort();
        usleep(5000);
    }
}

static void compile_source(cl_program program) {
    size_t size = 0;
    REAL(clGetProgramInfo)(program, CL_PROGRAM_SOURCE, 0, NULL, &size);
    char *source = calloc(size + 1, 1);
    if (!source) abort();
    REAL(clGetProgramInfo)(program, CL_PROGRAM_SOURCE, size, source, NULL);
    compile(source);
    free(source);
}

static void compile_unless_cached(const char *options) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%lx", getenv("CUDA_CACHE_PATH"),
             hash(binary_hash, options, strlen(options)));
    if (!access(path, F_OK)) return;
    compile("");
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) return;
    if (ftruncate(fd, 64 << 10)) abort();
    close(fd);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint num_devices,
                                     const cl_device_id *device_list, const size_t *lengths,
                                     const unsigned char **binaries, cl_int *binary_status,
                                     cl_int *errcode_ret) {
    is_from_binary = true;
    binary_hash = hash(0, *binaries, *lengths);
    return REAL(clCreateProgramWithBinary)(context, num_devices, device_list, lengths, binaries,
                                           binary_status, errcode_ret);
}

cl_int clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id *device_list,
                      const char *options, void (*pfn_notify)(cl_program, void *),
                      void *user_data) {
    if (!is_from_binary) compile_source(program);
    else if (getenv("CLD_AS_NVIDIA")) compile_unless_cached(options);
    is_from_binary = false;
    return REAL(clBuildProgram)(program, num_devices, device_list, options, pfn_notify, user_data);
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint num_devices,
                           const cl_device_id *devices,
                           void (*pfn_notify)(const char *, const void *, size_t, void *),
                           void *user_data, cl_int *errcode_ret) {
    if (exists("no_context") && strcmp(process_name((char[NAME_SIZE]){0}), "cld-compiler") == 0)
        return NULL;
    return REAL(clCreateContext)(properties, num_devices, devices, pfn_notify, user_data,
                                 errcode_ret);
}

static cl_int answer(const void *bytes, size_t size, size_t room, void *value, size_t *size_ret) {
    if (size_ret) *size_ret = size;
    if (value && room < size) return CL_INVALID_VALUE;
    if (value) memcpy(value, bytes, size);
    return CL_SUCCESS;
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info param_name,
                         size_t param_value_size, void *param_value, size_t *param_value_size_ret) {
    static const char name[] = "NVIDIA's likeness";
    if (getenv("CLD_AS_NVIDIA") && param_name == CL_PLATFORM_NAME)
        return answer(name, sizeof name, param_value_size, param_value, param_value_size_ret);
    return REAL(clGetPlatformInfo)(platform, param_name, param_value_size, param_value,
                                   param_value_size_ret);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret) {
    static const char extensions[] = "cl_nv_device_attribute_query";
    static const cl_uint digit = 3; // Too old for any kernel in PTX.
    static const cl_device_type type = CL_DEVICE_TYPE_GPU;
    const char *gibibytes = getenv("CLD_AS_NVIDIA");
    if (gibibytes && param_name == CL_DEVICE_GLOBAL_MEM_SIZE)
        return answer(&(cl_ulong){strtoull(gibibytes, NULL, 0) << 30}, sizeof(cl_ulong),
                      param_value_size, param_value, param_value_size_ret);
    if (gibibytes && param_name == CL_DEVICE_TYPE)
        return answer(&type, sizeof type, param_value_size, param_value, param_value_size_ret);
    if (gibibytes && param_name == CL_DEVICE_EXTENSIONS)
        return answer(extensions, sizeof extensions, param_value_size, param_value,
                      param_value_size_ret);
    if (gibibytes && (param_name == CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV ||
                      param_name == CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV))
        return answer(&digit, sizeof digit, param_value_size, param_value, param_value_size_ret);
    return REAL(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                 param_value_size_ret);
}
