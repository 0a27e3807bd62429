// Matrix products by CLBlast.
#include "daemon/device/opencl.h"

#include <clblast_c.h>
#include <limits.h>

static CLBlastTranspose transposition(const struct matrices *matrices) {
    return matrices->transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

#define GEMM(name)                                                                                 \
    name(CLBlastLayoutRowMajor, transposition(a), transposition(b), gemm->rows, gemm->columns,     \
         gemm->depth, 1, a->place.memory->handle, a->place.offset / size + n * a->batch_stride,    \
         a->line_stride, b->place.memory->handle, b->place.offset / size + n * b->batch_stride,    \
         b->line_stride, 0, gemm->c.memory->handle,                                                \
         gemm->c.offset / size + n * gemm->rows * gemm->columns, gemm->columns, &queue->handle,    \
         event)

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
    // CLBlast's batched call ignores offsets when large matrices happen to fit its tiles.
    for (size_t n = 0; n < gemm->batches && !error->status; n++) {
        cl_event *event = n + 1 == gemm->batches ? (cl_event *)timed : NULL;
        opencl_check(gemm->type == CLD_F64 ? GEMM(CLBlastDgemm) : GEMM(CLBlastSgemm),
                     "CLBlast's matrix product", error);
    }
}

void blas_release(void) { CLBlastClearCache(); }
