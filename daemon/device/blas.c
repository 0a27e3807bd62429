// The calls of CLBlast: for the matrix products of plans, and for the BLAS of clients.
#include "daemon/device/opencl.h"

#include <clblast_c.h>
#include <limits.h>

#include "cld_math.h"
#include "proto/types.h"

static CLBlastTranspose transposition(const struct matrices *matrices) {
    return matrices->transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

#define PRODUCT(name)                                                                              \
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
        opencl_check(gemm->type == CLD_F64 ? PRODUCT(CLBlastDgemm) : PRODUCT(CLBlastSgemm),
                     "CLBlast's matrix product", error);
    }
}

size_t blas_pieces(const struct blas *call) {
    if (call->routine == SYRK) return call->depth;
    if (call->routine == TRSM && !(call->flags & CLD_RIGHT)) return call->columns;
    return call->routine == GEMM || call->routine == TRSM ? call->rows : 1;
}

// These name the routine for the call's type, and an operand from one of its elements on.
#define RUN(name, ...)                                                                             \
    (call->type == CLD_F64 ? CLBlastD##name(__VA_ARGS__, &queue->handle, NULL)                     \
                           : CLBlastS##name(__VA_ARGS__, &queue->handle, NULL))
#define AT(index, first)                                                                           \
    call->operands[index].memory->handle,                                                          \
        call->operands[index].offset / type_size(call->type) + (first)
#define VECTOR(index) AT(index, 0), 1

static CLBlastStatusCode enqueue_blas(struct queue *queue, const struct blas *call,
                                      struct range part) {
    const CLBlastLayout by_rows = CLBlastLayoutRowMajor;
    const size_t m = call->rows, n = call->columns, k = call->depth;
    const double alpha = call->alpha, beta = call->beta;
    bool turns_a = call->flags & CLD_TRANSPOSE_A, turns_b = call->flags & CLD_TRANSPOSE_B,
         right = call->flags & CLD_RIGHT;
    CLBlastTranspose a = turns_a ? CLBlastTransposeYes : CLBlastTransposeNo;
    CLBlastTranspose b = turns_b ? CLBlastTransposeYes : CLBlastTransposeNo;
    CLBlastTriangle triangle =
        call->flags & CLD_UPPER ? CLBlastTriangleUpper : CLBlastTriangleLower;
    CLBlastDiagonal diagonal =
        call->flags & CLD_UNIT_DIAGONAL ? CLBlastDiagonalUnit : CLBlastDiagonalNonUnit;
    switch (call->routine) {
    case AXPY: return RUN(axpy, k, alpha, VECTOR(0), VECTOR(1));
    case DOT: return RUN(dot, k, AT(2, 0), VECTOR(0), VECTOR(1));
    case NRM2: return RUN(nrm2, k, AT(1, 0), VECTOR(0));
    case GEMV: return RUN(gemv, by_rows, a, m, n, alpha, AT(0, 0), n, VECTOR(1), beta, VECTOR(2));
    case GER: return RUN(ger, by_rows, m, n, alpha, VECTOR(0), VECTOR(1), AT(2, 0), n);
    case GEMM:
        return RUN(gemm, by_rows, a, b, part.count, n, k, alpha,
                   AT(0, part.first * (turns_a ? 1 : k)), turns_a ? m : k, AT(1, 0),
                   turns_b ? k : n, beta, AT(2, part.first * n), n);
    case SYRK:
        return RUN(syrk, by_rows, triangle, a, n, part.count, alpha,
                   AT(0, part.first * (turns_a ? n : 1)), turns_a ? n : k, part.first ? 1 : beta,
                   AT(1, 0), n);
    default:
        return RUN(trsm, by_rows, right ? CLBlastSideRight : CLBlastSideLeft, triangle, a, diagonal,
                   right ? part.count : m, right ? n : part.count, alpha, AT(0, 0), k,
                   AT(1, part.first * (right ? n : 1)), n);
    }
}

void queue_blas(struct queue *queue, const struct blas *call, struct range pieces,
                struct error *error) {
    for (size_t i = 0; i < LENGTH(call->operands) && call->operands[i].memory; i++)
        if (!is_in_reach(call->operands[i], type_size(call->type)))
            error_set(error, CLD_UNSUPPORTED, "CLBlast cannot address over 2^31 elements");
    if (!error->status) opencl_check(enqueue_blas(queue, call, pieces), "CLBlast", error);
}

void blas_release(void) { CLBlastClearCache(); }
