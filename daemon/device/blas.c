// Matrix products by CLBlast.
#include "daemon/device/opencl.h"

#include <clblast_c.h>
#include <limits.h>

static CLBlastTranspose transposition(const struct matrices *matrices) {
    return matrices->transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

#define GEMM(name, size)                                                                           \
    name(CLBlastLayoutRowMajor, transposition(a), transposition(b), gemm->rows, gemm->columns,     \
         gemm->depth, 1, a->place.memory->handle, a->place.offset / (size), a->line_stride,        \
         a->batch_stride, b->place.memory->handle, b->place.offset / (size), b->line_stride,       \
         b->batch_stride, 0, gemm->c.memory->handle, gemm->c.offset / (size), gemm->columns,       \
         gemm->rows * gemm->columns, gemm->batches, &queue->handle, (cl_event *)timed)

// CLBlast counts elements in an int.
static bool is_in_reach(struct place place, size_t element_size) {
    size_t size = 0;
    clGetMemObjectInfo(place.memory->handle, CL_MEM_SIZE, sizeof size, &size, NULL);
    return size / element_size <= INT_MAX;
}

void queue_gemm(struct queue *queue, const struct gemm *gemm, struct event **timed,
                struct error *error) {
    const struct matrices *a = &gemm->a, *b = &gemm->b;
    size_t size = gemm->type == CLD_F64 ? sizeof(double) : sizeof(float);
    if (error->status) return;
    if (!is_in_reach(a->place, size) || !is_in_reach(b->place, size) ||
        !is_in_reach(gemm->c, size)) {
        error_set(error, CLD_UNSUPPORTED, "CLBlast cannot address over 2^31 elements");
        return;
    }
    CLBlastStatusCode code = gemm->type == CLD_F64 ? GEMM(CLBlastDgemmStridedBatched, size)
                                                   : GEMM(CLBlastSgemmStridedBatched, size);
    opencl_check(code, "CLBlast's matrix product", error);
}

void blas_release(void) { CLBlastClearCache(); }
