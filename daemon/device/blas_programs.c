// CLBlast's programs. It builds each at first use, on the calling thread, and keeps none on disk.
// With PoCL that would stall every launch for seconds, so CLBlast is handed cld's own builds.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/device/opencl.h"
#include "daemon/device/pocl.h"
#include "proto/types.h"

// Large enough for trsm to use all of its programs. Every other routine has one.
enum { REHEARSED_SIZE = 96 };

// Set while this thread is inside CLBlast, to have it build a routine.
static _Thread_local struct rehearsal {
    struct device *device;
    struct error *error;
} rehearsal;

// CLBlast builds the program itself, and so needs one that has not been built. It keeps that for
// good.
static cl_program unbuilt_program(struct rehearsal given, const char *source, cl_int *code) {
    struct device *device = given.device;
    struct text options = {0};
    const char *more = getenv("CLBLAST_BUILD_OPTIONS");
    text_add(&options, "-w -cl-std=CL1.2 %s", more ? more : "");
    cl_program built = program_obtain(device, source, text_string(&options), given.error);
    text_deinit(&options);
    *code = CL_BUILD_PROGRAM_FAILURE;
    if (!built) return NULL;
    struct text binary = program_binary(built);
    clReleaseProgram(built);
    pocl_rename(binary.characters, binary.length);
    const unsigned char *bytes = (const unsigned char *)binary.characters;
    cl_program program = clCreateProgramWithBinary(device->context, 1, &device->id, &binary.length,
                                                   &bytes, NULL, code);
    text_deinit(&binary);
    return program;
}

// This takes the place of the OpenCL library's, since CLBlast has no call that takes a binary.
__attribute__((visibility("default"))) cl_program
clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                          const size_t *lengths, cl_int *errcode_ret) {
    struct rehearsal given = rehearsal;
    if (!given.device) {
        __typeof__(clCreateProgramWithSource) *real = dlsym(RTLD_NEXT, __func__);
        return real(context, count, strings, lengths, errcode_ret);
    }
    struct text source = {0};
    for (cl_uint i = 0; i < count; i++)
        text_add(&source, "%.*s", lengths && lengths[i] ? (int)lengths[i] : INT_MAX, strings[i]);
    rehearsal = (struct rehearsal){0}; // A private worker compiles on this very thread.
    cl_program program =
        unbuilt_program(given, text_string(&source), errcode_ret ? errcode_ret : &(cl_int){0});
    rehearsal = given;
    text_deinit(&source);
    return program;
}

static uint32_t bit_of(enum routine routine, cld_type type) {
    return UINT32_C(1) << (2 * routine + (type == CLD_F64));
}

bool blas_is_prepared(const struct device *device, enum routine routine, cld_type type) {
    return device->ready_routines & bit_of(routine, type);
}

static void rehearse(struct device *device, const struct blas *call, struct error *error) {
    struct ticket ticket;
    if (device->is_pocl) rehearsal = (struct rehearsal){device, error};
    else slots_acquire(&device->compile_slots, &ticket);
    queue_blas(device_side_queue(device), call, (struct range){0, blas_pieces(call)}, error);
    if (device->is_pocl) rehearsal = (struct rehearsal){0};
    else slots_release(&device->compile_slots, &ticket);
}

void blas_prepare(struct device *device, enum routine routine, cld_type type, struct error *error) {
    if (error->status || blas_is_prepared(device, routine, type) || !device_can_load(device, error))
        return;
    struct queue *queue = device_side_queue(device);
    struct blas call = {routine, type, .alpha = 1, .rows = REHEARSED_SIZE, REHEARSED_SIZE,
                        REHEARSED_SIZE};
    size_t size = type_size(type) * REHEARSED_SIZE * REHEARSED_SIZE;
    for (size_t i = 0; i < LENGTH(call.operands); i++) {
        call.operands[i] = (struct place){memory_new(device, size, error)};
        queue_zero(queue, call.operands[i], size, error);
    }
    if (!error->status) rehearse(device, &call, error);
    queue_finish(queue, error);
    for (size_t i = 0; i < LENGTH(call.operands); i++) memory_free(call.operands[i].memory);
    if (!error->status) device->ready_routines |= bit_of(routine, type);
}
