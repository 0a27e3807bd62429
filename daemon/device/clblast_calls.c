#include "daemon/device/clblast_calls.h"

// This sets the version of OpenCL, and so comes before CLBlast's header.
#include "daemon/device/device_internal.h"

#include <clblast_c.h>
#include <limits.h>
#include <pthread.h>

#include "cld_math.h"
#include "proto/types.h"

// Blocks

struct blas_block {
    struct range rows, columns, depth;
    size_t batch;
};

static size_t blocks_along(size_t size, size_t step) { return step ? CEIL_DIV(size, step) : 1; }

// The block's range along one axis. Divides that axis out of the block's `number`.
static struct range range_at(size_t *number, size_t size, size_t step) {
    size_t count = blocks_along(size, step), first = *number % count * step;
    *number /= count;
    return (struct range){first, step ? MIN(step, size - first) : size};
}

// The blocks that add to the same results follow each other.
static struct blas_block block_at(size_t number, size_t rows, size_t columns, size_t depth,
                                  const struct blocking *blocking) {
    struct blas_block block;
    block.depth = range_at(&number, depth, blocking->depth);
    block.columns = range_at(&number, columns, blocking->columns);
    block.rows = range_at(&number, rows, blocking->rows);
    block.batch = number;
    return block;
}

size_t blas_block_count(const struct blas *call) {
    return blocks_along(call->rows, call->blocking.rows) *
           blocks_along(call->columns, call->blocking.columns) *
           blocks_along(call->depth, call->blocking.depth);
}

size_t blas_scratch_size(const struct blas *call) {
    struct blas_block block = block_at(0, call->rows, call->columns, call->depth, &call->blocking);
    size_t blocks = blas_block_count(call), count = 0;
    if (call->routine == TRSM) count = block.rows.count * block.columns.count;
    if (blocks > 1 && (call->routine == DOT || call->routine == NRM2)) count = 2 * blocks;
    return count * type_size(call->type);
}

// Calling

struct clblast_caller {
    struct queue *queue;
    cld_type type;
    struct event **timed;
    struct error *error;
};

static _Atomic uint64_t queued_blocks;

uint64_t blas_queued_blocks(void) { return queued_blocks; }

// Calls the routine for the caller's type.
#define RUN(name, ...)                                                                             \
    (void)(caller->error->status ||                                                                \
           opencl_check((caller->type == CLD_F64                                                   \
                             ? CLBlastD##name(__VA_ARGS__, &caller->queue->handle,                 \
                                              (cl_event *)caller->timed)                           \
                             : CLBlastS##name(__VA_ARGS__, &caller->queue->handle,                 \
                                              (cl_event *)caller->timed)),                         \
                        "CLBlast", caller->error))
// CLBlast's buffer and offset for an operand, from its element `first` on.
#define AT(place, first) (place).memory->handle, (place).offset / type_size(caller->type) + (first)
#define VECTOR(place, first) AT(place, first), 1
#define MATRIX(matrices, row, column)                                                              \
    AT((matrices).place, element_at(&(matrices), row, column)), (matrices).line_stride

static size_t element_at(const struct matrices *matrices, size_t row, size_t column) {
    return matrices->transposed ? column * matrices->line_stride + row
                                : row * matrices->line_stride + column;
}

static CLBlastTranspose transposition(bool transposed) {
    return transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

// CLBlast counts elements in an int.
static void check_addressable(const struct clblast_caller *caller, struct place place) {
    size_t size = 0;
    if (place.memory)
        clGetMemObjectInfo(place.memory->handle, CL_MEM_SIZE, sizeof size, &size, NULL);
    if (size / type_size(caller->type) > INT_MAX)
        error_set(caller->error, CLD_UNSUPPORTED, "CLBlast cannot address over 2^31 elements");
}

// c = alpha a b + beta c, within the block.
static void multiply(const struct clblast_caller *caller, const struct blas_block *block,
                     double alpha, struct matrices a, struct matrices b, double beta,
                     struct matrices c) {
    size_t i = block->rows.first, j = block->columns.first, k = block->depth.first;
    RUN(gemm, CLBlastLayoutRowMajor, transposition(a.transposed), transposition(b.transposed),
        block->rows.count, block->columns.count, block->depth.count, alpha, MATRIX(a, i, k),
        MATRIX(b, k, j), beta, MATRIX(c, i, j));
}

static struct matrices of_batch(struct matrices matrices, size_t batch, cld_type type) {
    matrices.place.offset += batch * matrices.batch_stride * type_size(type);
    return matrices;
}

// Batches are multiplied one by one: CLBlast's batched call ignores offsets when large matrices
// happen to fit its tiles.
void queue_gemm(struct queue *queue, const struct gemm *gemm, size_t number, struct event **timed,
                struct error *error) {
    const struct clblast_caller caller = {queue, gemm->type, timed, error};
    struct matrices c = {gemm->c, false, gemm->columns, gemm->rows * gemm->columns};
    queued_blocks++;
    check_addressable(&caller, gemm->a.place);
    check_addressable(&caller, gemm->b.place);
    check_addressable(&caller, gemm->c);
    struct blas_block block =
        block_at(number, gemm->rows, gemm->columns, gemm->depth, &gemm->blocking);
    multiply(&caller, &block, 1, of_batch(gemm->a, block.batch, gemm->type),
             of_batch(gemm->b, block.batch, gemm->type), block.depth.first ? 1 : 0,
             of_batch(c, block.batch, gemm->type));
}

// The routines of clients

// A dense operand that has these sizes after transposing.
static struct matrices matrix_of(struct place place, bool transposed, size_t rows, size_t columns) {
    return (struct matrices){place, transposed, transposed ? rows : columns};
}

static CLBlastTriangle triangle_of(const struct blas *call) {
    return call->flags & CLD_UPPER ? CLBlastTriangleUpper : CLBlastTriangleLower;
}

// One block of dot or nrm2. Each block leaves its result in the scratch memory, and after the last
// block the same routine combines the results.
static void reduce(const struct clblast_caller *caller, const struct blas *call, size_t number,
                   struct range part) {
    const struct place *x = call->operands, scratch = x[BLAS_SCRATCH];
    const struct place result = x[call->routine == DOT ? 2 : 1];
    size_t count = blas_block_count(call), size = type_size(call->type);
    struct place to = count > 1 ? scratch : result;
    if (call->routine == NRM2) RUN(nrm2, part.count, AT(to, number), VECTOR(x[0], part.first));
    else RUN(dot, part.count, AT(to, number), VECTOR(x[0], part.first), VECTOR(x[1], part.first));
    if (count == 1 || number + 1 < count) return;
    if (call->routine == NRM2) {
        RUN(nrm2, count, AT(result, 0), VECTOR(scratch, 0));
        return;
    }
    struct place ones = {scratch.memory, scratch.offset + count * size};
    queue_fill(caller->queue, ones, count * size,
               call->type == CLD_F64 ? (void *)&(double){1} : &(float){1}, size, caller->error);
    RUN(dot, count, AT(result, 0), VECTOR(scratch, 0), VECTOR(ones, 0));
}

static void multiply_vector(const struct clblast_caller *caller, const struct blas *call,
                            const struct blas_block *block) {
    const struct place *x = call->operands;
    bool transposed = call->flags & CLD_TRANSPOSE_A;
    size_t i = block->rows.first, j = block->columns.first, term = transposed ? i : j;
    struct matrices a = {x[0], false, call->columns};
    RUN(gemv, CLBlastLayoutRowMajor, transposition(transposed), block->rows.count,
        block->columns.count, call->alpha, MATRIX(a, i, j), VECTOR(x[1], term),
        term ? 1 : call->beta, VECTOR(x[2], transposed ? j : i));
}

static void update_triangle(const struct clblast_caller *caller, const struct blas *call,
                            const struct blas_block *block) {
    size_t i = block->rows.first, j = block->columns.first, k = block->depth.first;
    struct matrices a = matrix_of(call->operands[0], call->flags & CLD_TRANSPOSE_A, call->rows,
                                  call->depth),
                    c = {call->operands[1], false, call->columns};
    double beta = k ? 1 : call->beta;
    if (i == j)
        RUN(syrk, CLBlastLayoutRowMajor, triangle_of(call), transposition(a.transposed),
            block->rows.count, block->depth.count, call->alpha, MATRIX(a, i, k), beta,
            MATRIX(c, i, i));
    else if ((i < j) == (bool)(call->flags & CLD_UPPER))
        multiply(caller, block, call->alpha, a,
                 (struct matrices){a.place, !a.transposed, a.line_stride}, beta, c);
}

// CLBlast's trsm reads and writes back all of the buffer that lies before B, so it is given a copy.
static void solve_diagonal(const struct clblast_caller *caller, const struct blas *call,
                           const struct blas_block *block, double alpha, struct matrices a,
                           struct matrices b) {
    size_t size = type_size(call->type), k = block->depth.first;
    struct box box = {block->columns.count * size, block->rows.count, 1, b.line_stride * size};
    struct place copy = call->operands[BLAS_SCRATCH];
    b.place.offset += element_at(&b, block->rows.first, block->columns.first) * size;
    queue_copy_box(caller->queue, b.place, copy, &box, false, caller->error);
    RUN(trsm, CLBlastLayoutRowMajor, call->flags & CLD_RIGHT ? CLBlastSideRight : CLBlastSideLeft,
        triangle_of(call), transposition(a.transposed),
        call->flags & CLD_UNIT_DIAGONAL ? CLBlastDiagonalUnit : CLBlastDiagonalNonUnit,
        block->rows.count, block->columns.count, alpha, MATRIX(a, k, k), AT(copy, 0),
        block->columns.count);
    queue_copy_box(caller->queue, b.place, copy, &box, true, caller->error);
}

static struct range counted_from_end(struct range part, size_t size) {
    return (struct range){size - part.first - part.count, part.count};
}

// One block of trsm, by substitution: a block of B loses the terms of the blocks solved before it,
// and is then solved.
static void solve(const struct clblast_caller *caller, const struct blas *call,
                  struct blas_block block) {
    bool right = call->flags & CLD_RIGHT, transposed = call->flags & CLD_TRANSPOSE_A;
    struct range *unknowns = right ? &block.columns : &block.rows;
    if (block.depth.first > unknowns->first) return;
    double scale = block.depth.first ? 1 : call->alpha;
    bool is_upper = (bool)(call->flags & CLD_UPPER) != transposed;
    if (is_upper != right) {
        *unknowns = counted_from_end(*unknowns, call->depth);
        block.depth = counted_from_end(block.depth, call->depth);
    }
    struct matrices a = {call->operands[0], transposed, call->depth},
                    b = {call->operands[1], false, call->columns};
    if (block.depth.first == unknowns->first) solve_diagonal(caller, call, &block, scale, a, b);
    else multiply(caller, &block, -1, right ? b : a, right ? a : b, scale, b);
}

static void run_block(const struct clblast_caller *caller, const struct blas *call, size_t number) {
    const struct place *x = call->operands;
    const size_t m = call->rows, n = call->columns, k = call->depth;
    const struct blas_block block = block_at(number, m, n, k, &call->blocking);
    const size_t i = block.rows.first, j = block.columns.first, term = block.depth.first;
    const struct matrices c = {x[2], false, n};
    switch (call->routine) {
    case AXPY:
        RUN(axpy, block.depth.count, call->alpha, VECTOR(x[0], term), VECTOR(x[1], term));
        break;
    case DOT:
    case NRM2: reduce(caller, call, number, block.depth); break;
    case GEMV: multiply_vector(caller, call, &block); break;
    case GER:
        RUN(ger, CLBlastLayoutRowMajor, block.rows.count, block.columns.count, call->alpha,
            VECTOR(x[0], i), VECTOR(x[1], j), MATRIX(c, i, j));
        break;
    case GEMM:
        multiply(caller, &block, call->alpha, matrix_of(x[0], call->flags & CLD_TRANSPOSE_A, m, k),
                 matrix_of(x[1], call->flags & CLD_TRANSPOSE_B, k, n), term ? 1 : call->beta, c);
        break;
    case SYRK: update_triangle(caller, call, &block); break;
    default: solve(caller, call, block);
    }
}

void queue_blas(struct queue *queue, const struct blas *call, size_t number, struct error *error) {
    const struct clblast_caller caller = {queue, call->type, .error = error};
    queued_blocks++;
    for (size_t i = 0; i < LENGTH(call->operands); i++)
        check_addressable(&caller, call->operands[i]);
    if (!error->status) run_block(&caller, call, number);
}

// The query reads the database, and builds no program.
void blas_load_database(struct queue *queue, struct error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    size_t size;
    pthread_mutex_lock(&lock);
    CLBlastStatusCode status =
        CLBlastSGemmTempBufferSize(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, 1,
                                   1, 1, 0, 1, 0, 1, 0, 1, &queue->handle, &size);
    pthread_mutex_unlock(&lock);
    opencl_check(status, "CLBlast", error);
}

void blas_release(void) { CLBlastClearCache(); }
