// Builds CLBlast's programs ahead of their use.
//
// CLBlast builds each program at first use, on the calling thread, and keeps none on disk. That
// would stall every launch for seconds. CLBlast has no call that takes a binary, so this file
// interposes on two of OpenCL's functions, warms each routine up with a small call, and meanwhile
// hands CLBlast programs that cld has built.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/device/build.h"
#include "daemon/device/clblast_calls.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/program_loader.h"
#include "proto/types.h"

// Large enough for trsm to use all of its programs. Every other routine has only one program.
enum { WARMUP_SIZE = 96 };

// Set while this thread is inside CLBlast for a warm-up.
static _Thread_local struct warmup {
    struct device *device;
    struct error *error;
} warmup;

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static cl_program obtain_for_clblast(const char *source) {
    struct warmup given = warmup;
    struct text options = {0};
    const char *more = getenv("CLBLAST_BUILD_OPTIONS");
    text_add(&options, "-w -cl-std=CL1.2 %s", more ? more : "");
    warmup = (struct warmup){0}; // The calls that cld makes itself must reach the driver.
    cl_program program = program_obtain(given.device, source, text_string(&options), given.error);
    warmup = given;
    text_deinit(&options);
    return program;
}

__attribute__((visibility("default"))) cl_program
clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                          const size_t *lengths, cl_int *errcode_ret) {
    if (!warmup.device)
        return REAL(clCreateProgramWithSource)(context, count, strings, lengths, errcode_ret);
    struct text source = {0};
    for (cl_uint i = 0; i < count; i++)
        text_add(&source, "%.*s", lengths && lengths[i] ? (int)lengths[i] : INT_MAX, strings[i]);
    cl_program program = obtain_for_clblast(text_string(&source));
    text_deinit(&source);
    if (errcode_ret) *errcode_ret = program ? CL_SUCCESS : CL_BUILD_PROGRAM_FAILURE;
    return program;
}

// In a warm-up the program has been built already.
__attribute__((visibility("default"))) cl_int
clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id *device_list,
               const char *options, void (*pfn_notify)(cl_program, void *), void *user_data) {
    if (warmup.device) return CL_SUCCESS;
    return REAL(clBuildProgram)(program, num_devices, device_list, options, pfn_notify, user_data);
}

static uint32_t bit_of(enum blas_routine routine, cld_type type) {
    return UINT32_C(1) << (2 * routine + (type == CLD_F64));
}

bool blas_is_prepared(const struct device *device, enum blas_routine routine, cld_type type) {
    return device->ready_routines & bit_of(routine, type);
}

static void warm_up(struct device *device, const struct blas *call, struct error *error) {
    warmup = (struct warmup){device, error};
    queue_blas(device_side_queue(device), call, 0, error);
    warmup = (struct warmup){0};
}

void blas_prepare(struct device *device, enum blas_routine routine, cld_type type,
                  struct error *error) {
    if (error->status || blas_is_prepared(device, routine, type) || !device_can_load(device, error))
        return;
    struct queue *queue = device_side_queue(device);
    blas_load_database(queue, error);
    struct blas call = {routine, type, .alpha = 1, .rows = WARMUP_SIZE, WARMUP_SIZE, WARMUP_SIZE};
    size_t size = type_size(type) * WARMUP_SIZE * WARMUP_SIZE;
    for (size_t i = 0; i < LENGTH(call.operands); i++) {
        call.operands[i] = (struct place){memory_new(device, size, error)};
        queue_zero(queue, call.operands[i], size, error);
    }
    if (!error->status) warm_up(device, &call, error);
    queue_finish(queue, error);
    for (size_t i = 0; i < LENGTH(call.operands); i++) memory_free(call.operands[i].memory);
    if (!error->status) device->ready_routines |= bit_of(routine, type);
}
