#include "daemon/device/build.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/filesystem.h"
#include "daemon/device/pocl.h"

// Marks a line of inline PTX that only sm_90a accepts: see kernels/nvidia/matmul_wgmma.cl.
#define HOPPER_MARK "//@"
// Starts a comment in inline PTX: see limit_registers.
#define RESIDENTS_MARK "// resident work-groups:"
// A source that tests this macro can do without the driver's header: see
// kernels/cpu/declarations.cl.
#define DECLARING_MACRO "DECLARE_BUILTINS"
// The include guard of the header in which PoCL declares the built-in functions.
#define HEADER_GUARD "_OPENCL_H_"

bool device_can_load(struct device *device, struct error *error) {
    if (device->info.nvidia_capability) folder_make(device->nvidia_folder);
    // A CPU's driver works through files, and says nothing or aborts when it cannot write them.
    return !is_cpu(device) || scratch_check(&device->scratch, error);
}

bool device_can_compile(struct device *device, struct error *error) {
    return (!is_cpu(device) || disk_cache_check(device->cache, error)) &&
           device_can_load(device, error);
}

// Programs

struct text program_log(const struct device *device, cl_program program) {
    size_t size = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = allocate(size + 1, 1);
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    return (struct text){log, strlen(log), size + 1};
}

// Builds `program` and returns it, or releases it on failure. It is NULL if making it failed with
// `code`.
static cl_program build(struct device *device, cl_program program, cl_int code, const char *options,
                        struct error *error) {
    if (!opencl_check(code, "making a program", error)) return NULL;
    code = clBuildProgram(program, 1, &device->id, options, NULL, NULL);
    if (code == CL_SUCCESS) return program;
    struct text log = program_log(device, program);
    error_set(error, CLD_INTERNAL, "%s could not build a kernel (%s): %s",
              device->info.description->name, opencl_error_name(code), text_string(&log));
    text_deinit(&log);
    clReleaseProgram(program);
    return NULL;
}

cl_program program_from_source(struct device *device, const char *source, const char *options,
                               struct error *error) {
    cl_int code;
    cl_program program = clCreateProgramWithSource(device->context, 1, &source, NULL, &code);
    return build(device, program, code, options, error);
}

cl_program build_binary(struct device *device, const void *binary, size_t size, const char *options,
                        struct error *error) {
    cl_int code;
    const unsigned char *bytes = binary;
    cl_program program =
        clCreateProgramWithBinary(device->context, 1, &device->id, &size, &bytes, NULL, &code);
    return build(device, program, code, options, error);
}

struct loaded_program program_from_binary(struct device *device, void *binary, size_t size,
                                          const char *options, struct error *error) {
    if (!device_can_load(device, error)) return (struct loaded_program){0};
    uint64_t number = device->is_pocl ? pocl_rename(binary, size) : 0;
    cl_program program = build_binary(device, binary, size, options, error);
    if (!program && number) pocl_unload(device->scratch.path, number);
    return (struct loaded_program){program, number};
}

struct text program_binary(cl_program program) {
    size_t size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    char *bytes = allocate(size + 1, 1);
    if (clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL)) size = 0;
    return (struct text){bytes, size, size + 1};
}

struct kernel *program_kernel(cl_program program, const char *name, struct error *error) {
    cl_int code;
    cl_kernel kernel = clCreateKernel(program, name, &code);
    opencl_check(code, "making a kernel", error);
    return (struct kernel *)kernel;
}

// Compiling

// PoCL's files for a build from source are removed at once, so builds take turns. Each build gets a
// define of its own: for a source that it has seen before, PoCL would count on those files, and
// leave the machine code out of the binary.
const char *source_build_begin(struct device *device, struct arena *arena, const char *options) {
    if (!device->is_pocl) return options;
    pthread_mutex_lock(&device->building);
    return arena_format(arena, "%s -DCLD_BUILD_NUMBER=%" PRIu64, options, ++device->builds);
}

void source_build_end(struct device *device, const struct text *binary) {
    if (!device->is_pocl) return;
    // A binary that cannot be renamed is run from the folder that it was built in.
    device->keeps_builds |= binary->length && !pocl_can_rename(binary->characters, binary->length);
    if (!device->keeps_builds) pocl_unload_builds(device->scratch.path);
    pthread_mutex_unlock(&device->building);
}

bool needs_retargeting(const char *source) {
    return strstr(source, HOPPER_MARK) || strstr(source, RESIDENTS_MARK);
}

static void insert(struct text *ptx, const char *before, const char *words) {
    struct text changed = {0};
    text_add(&changed, "%.*s%s%s", (int)(before - ptx->characters), ptx->characters, words, before);
    text_add_bytes(&changed, "", 1);
    text_deinit(ptx);
    *ptx = changed;
}

// OpenCL C cannot limit a kernel's registers, so a kernel says in a comment how many of its
// work-groups must fit a multiprocessor.
static void limit_registers(struct text *ptx) {
    const char *head = strstr(ptx->characters, ".reqntid"),
               *wish = strstr(ptx->characters, RESIDENTS_MARK);
    if (!head || !wish) return;
    char directive[48];
    snprintf(directive, sizeof directive, ".minnctapersm %ld\n",
             strtol(wish + strlen(RESIDENTS_MARK), NULL, 10));
    insert(ptx, head, directive);
}

// Uncovers the marked lines, and changes the target from sm_90 to sm_90a.
static void retarget_to_hopper(struct text *ptx) {
    static const char target[] = ".target sm_90";
    for (char *mark = ptx->characters; (mark = strstr(mark, HOPPER_MARK));)
        memset(mark, ' ', strlen(HOPPER_MARK));
    const char *at = strstr(ptx->characters, target);
    if (at && at[strlen(target)] != 'a') insert(ptx, at + strlen(target), "a");
    limit_registers(ptx);
}

// NULL if the source is to be built with the driver's header.
static cl_program program_without_header(struct device *device, struct arena *arena,
                                         const char *source, const char *options) {
    if (!device->is_pocl || !strstr(source, "#ifdef " DECLARING_MACRO)) return NULL;
    options = arena_format(arena, "%s -D" HEADER_GUARD " -D" DECLARING_MACRO, options);
    struct error error = {0};
    cl_program program = program_from_source(device, source, options, &error);
    if (!program)
        log_info("a kernel needs the driver's header, and so builds slowly: %s", error.message);
    return program;
}

struct text compile_to_binary(struct device *device, const char *source, const char *options,
                              struct error *error) {
    struct arena arena = {0};
    options = source_build_begin(device, &arena, options);
    cl_program program = program_without_header(device, &arena, source, options);
    if (!program) program = program_from_source(device, source, options, error);
    struct text binary = program ? program_binary(program) : (struct text){0};
    if (program) clReleaseProgram(program);
    source_build_end(device, &binary);
    arena_deinit(&arena);
    if (binary.length && needs_retargeting(source)) retarget_to_hopper(&binary);
    return binary;
}
