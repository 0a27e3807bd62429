#include "daemon/worker/routine.h"

#include <stdlib.h>
#include <string.h>

#include "cld_math.h"
#include "daemon/compiler/passes/tiles.h"
#include "daemon/worker/arguments.h"
#include "daemon/worker/operands.h"
#include "proto/types.h"

enum { ANY_RANK = -1 };

static const struct form {
    const char *name, *rule;
    size_t count;
    struct {
        const char *name;
        int rank;
    } operands[3];
    uint32_t flags;
} forms[ROUTINE_COUNT] = {
    [AXPY] = {"axpy", "x and y of one size", 2, {{"x", ANY_RANK}, {"y", ANY_RANK}}},
    [DOT] = {"dot", "x and y of one size", 3, {{"x", ANY_RANK}, {"y", ANY_RANK}, {"result", 0}}},
    [NRM2] = {"nrm2", "x and a scalar", 2, {{"x", ANY_RANK}, {"result", 0}}},
    [GEMV] =
        {"gemv", "A [m,n], x [n] and y [m]", 3, {{"A", 2}, {"x", 1}, {"y", 1}}, CLD_TRANSPOSE_A},
    [GER] = {"ger", "x [m], y [n] and A [m,n]", 3, {{"x", 1}, {"y", 1}, {"A", 2}}},
    [GEMM] = {"gemm",
              "A [m,k], B [k,n] and C [m,n]",
              3,
              {{"A", 2}, {"B", 2}, {"C", 2}},
              CLD_TRANSPOSE_A | CLD_TRANSPOSE_B},
    [SYRK] = {"syrk", "A [n,k] and C [n,n]", 2, {{"A", 2}, {"C", 2}}, CLD_TRANSPOSE_A | CLD_UPPER},
    [TRSM] = {"trsm",
              "a square A that matches B on its side",
              2,
              {{"A", 2}, {"B", 2}},
              CLD_TRANSPOSE_A | CLD_UPPER | CLD_RIGHT | CLD_UNIT_DIAGONAL},
};

// False if the shapes disagree.
static bool take_sizes(struct blas *call, const struct operand *operands, size_t count) {
    const struct shape *a = &operands[0].shape, *b = &operands[1].shape,
                       *result = &operands[count - 1].shape;
    bool turns_a = call->flags & CLD_TRANSPOSE_A, turns_b = call->flags & CLD_TRANSPOSE_B;
    int64_t m = result->dims[0], n = result->dims[1], k = a->dims[!turns_a];
    bool agree;
    switch (call->routine) {
    case GEMV:
        agree = b->dims[0] == k && a->dims[turns_a] == m;
        m = a->dims[0], n = a->dims[1], k = 1;
        break;
    case GER: agree = a->dims[0] == m && b->dims[0] == n, k = 1; break;
    case GEMM:
        agree = a->dims[turns_a] == m && b->dims[turns_b] == k && b->dims[!turns_b] == n;
        break;
    case SYRK: agree = a->dims[turns_a] == n && m == n; break;
    case TRSM: agree = a->dims[turns_a] == k && k == (call->flags & CLD_RIGHT ? n : m); break;
    default: m = n = 1, k = shape_count(a); agree = call->routine == NRM2 || shape_count(b) == k;
    }
    call->rows = m, call->columns = n, call->depth = k;
    return agree;
}

static bool check_operands(struct job *job, const struct form *form, struct blas *call) {
    const struct device_info *info = device_info(job->worker->device);
    const char *given = "";
    bool fits = true, typed = call->type == CLD_F32 || call->type == CLD_F64;
    for (size_t i = 0; i < form->count; i++) {
        const struct operand *operand = &job->given[i];
        fits &= form->operands[i].rank == ANY_RANK || form->operands[i].rank == operand->shape.rank;
        typed &= operand->type == call->type;
        given = arena_format(&job->arena, "%s%s%s %s%s", given, i ? ", " : "", operand->name,
                             type_name(operand->type), shape_text(&job->arena, &operand->shape));
    }
    if (!typed)
        return error_set(&job->error, CLD_INVALID, "%s takes f32 alone or f64 alone, not %s",
                         form->name, given);
    if (!fits || !take_sizes(call, job->given, form->count))
        return error_set(
            &job->error, CLD_INVALID, "%s takes %s%s, not %s", form->name, form->rule,
            call->flags & (CLD_TRANSPOSE_A | CLD_TRANSPOSE_B) ? " after transposing" : "", given);
    return call->type == CLD_F32 || info->has_f64 ||
           error_set(&job->error, CLD_UNSUPPORTED, "%s in f64 needs cl_khr_fp64, which %s lacks",
                     form->name, info->description->name);
}

static bool check_request(struct job *job, const struct form *form, const Cld__Blas *wire) {
    if (wire->flags & ~form->flags)
        return error_set(&job->error, CLD_INVALID, "%s does not take the flags %u", form->name,
                         wire->flags & ~form->flags);
    bool fits = wire->n_arguments == form->count;
    for (size_t i = 0; fits && i < form->count; i++) {
        fits = i + 1 < form->count ? wire->arguments[i]->kind == ARGUMENT(READ)
                                   : argument_changes(wire->arguments[i]);
        job->given[i].name = form->operands[i].name;
    }
    return fits ||
           error_set(&job->error, CLD_INVALID, "%s takes %zu arguments, and changes the last alone",
                     form->name, form->count);
}

static bool has_work(const struct blas *call) { return call->rows && call->columns && call->depth; }

static int tile_of(const struct blas *call) { return call->routine >= GEMM ? LIBRARY_TILE : 1; }

static void choose_blocks(struct blas *call, const struct target *target) {
    struct product_sizes sizes = {1, (int64_t)call->rows, (int64_t)call->columns,
                                  (int64_t)call->depth};
    struct product_sizes block = library_block(sizes, tile_of(call), target);
    struct blocking *chosen = &call->blocking;
    *chosen = (struct blocking){block.rows, block.columns, block.depth};
    size_t *unknowns = call->flags & CLD_RIGHT ? &chosen->columns : &chosen->rows;
    // CLBlast adds up a block's terms in one chain, which loses digits as it grows.
    const size_t most_terms = 4096;
    size_t *terms = call->flags & CLD_TRANSPOSE_A ? &chosen->rows : &chosen->columns;
    if (call->routine != GEMV) terms = &chosen->depth;
    if (call->routine >= GEMV) *terms = MIN(*terms, most_terms);
    if (call->routine == SYRK) chosen->rows = chosen->columns = MIN(chosen->rows, chosen->columns);
    // CLBlast solves by two launches for every 16 unknowns, however little work each has.
    const size_t most_unknowns = 256;
    if (call->routine == TRSM)
        *unknowns = chosen->depth = MIN(most_unknowns, MIN(*unknowns, chosen->depth));
}

// The routine for the blocks that are off the diagonal, if the call has any such.
static enum blas_routine second_routine(const struct blas *call) {
    return call->routine > GEMM && blas_block_count(call) > 1 ? GEMM : call->routine;
}

// It stands apart from its job, which can then be cancelled while CLBlast's programs are built.
struct preparation {
    struct worker *worker;
    struct blas call;
    struct error error;
    struct task task;
};

static void prepare(struct task *task) {
    struct preparation *preparation = CONTAINER(task, struct preparation, task);
    const struct blas *call = &preparation->call;
    struct device *device = preparation->worker->device;
    task_end_planning();
    blas_prepare(device, call->routine, call->type, &preparation->error);
    blas_prepare(device, second_routine(call), call->type, &preparation->error);
}

static struct job *job_awaiting(struct task *task) {
    struct job *job;
    TAILQ_FOREACH (job, &CONTAINER(task, struct preparation, task)->worker->jobs, link)
        if (job->awaited == task) break;
    return job;
}

static bool is_awaited(struct task *task) { return job_awaiting(task); }

static void finish_preparing(struct task *task) {
    struct preparation *preparation = CONTAINER(task, struct preparation, task);
    struct job *job = job_awaiting(task);
    if (job && !job->error.status) job->error = preparation->error;
    jobs_wake(preparation->worker, task);
    free(preparation);
}

static void start_preparing(struct job *job, const struct blas *call) {
    struct preparation *preparation = allocate(1, sizeof *preparation);
    *preparation = (struct preparation){
        job->worker, *call, .task = {job->client->id, is_awaited, prepare, finish_preparing}};
    job->awaited = &preparation->task;
    tasks_add(job->worker->tasks, &preparation->task);
}

static bool is_prepared(const struct device *device, const struct blas *call) {
    return blas_is_prepared(device, call->routine, call->type) &&
           blas_is_prepared(device, second_routine(call), call->type);
}

static struct blocking padded_block(const struct blas *call) {
    size_t tile = (size_t)tile_of(call);
    return (struct blocking){ROUND_UP(call->blocking.rows, tile),
                             ROUND_UP(call->blocking.columns, tile),
                             ROUND_UP(call->blocking.depth, tile)};
}

static size_t bytes_of_block(const struct blas *call) {
    struct blocking block = padded_block(call);
    return type_size(call->type) *
           (block.rows * block.columns + (block.rows + block.columns) * block.depth);
}

// CLBlast is several times as slow as the tuned kernels.
static void estimate_routine(struct job *job, const struct blas *call) {
    enum { SLOWNESS = 4 };
    struct blocking block = padded_block(call);
    double count = (double)blas_block_count(call);
    struct launch launch = {.flops = 2.0 * SLOWNESS * count *
                                     (double)(block.rows * block.columns * block.depth),
                            .bytes = count * (double)bytes_of_block(call)};
    job->run.estimates = estimates_new(&job->arena, &job->worker->target, &launch, 1);
}

void routine_match(struct job *job) {
    const Cld__Blas *wire = job->submit->blas;
    const struct form *form = forms;
    while (form < forms + ROUTINE_COUNT && strcmp(form->name, wire->routine) != 0) form++;
    if (form == forms + ROUTINE_COUNT)
        error_set(&job->error, CLD_UNSUPPORTED, "there is no routine \"%.200s\"", wire->routine);
    if (job->error.status || !check_request(job, form, wire) ||
        !arguments_match(job, wire->arguments))
        return;
    job->outputs->name = "result";
    struct blas call = {(enum blas_routine)(form - forms), job->given->type, wire->flags,
                        wire->alpha, wire->beta};
    if (!check_operands(job, form, &call)) return;
    if (!has_work(&call) && job->outputs->size && call.routine >= GEMV && call.beta != 1 &&
        (call.beta != 0 || call.routine == SYRK))
        error_set(&job->error, CLD_UNSUPPORTED, "%s cannot scale its result when A is empty",
                  form->name);
    if (has_work(&call)) choose_blocks(&call, &job->worker->target);
    job->run.routine = arena_duplicate(&job->arena, &call, sizeof call);
    if (!has_work(&call)) return;
    estimate_routine(job, &call);
    job->hidden_bytes += blas_scratch_size(&call) + (call.routine >= GEMM) * bytes_of_block(&call);
    if (!is_prepared(job->worker->device, &call)) start_preparing(job, &call);
}

void routine_bind(struct job *job) {
    struct blas *call = job->run.routine;
    const struct place *places =
        arguments_bind(job, job->submit->blas->arguments, ARGUMENTS_STAY_APART);
    memcpy(call->operands, places, job->input_count * sizeof *places);
    // CLBlast's gemv reads y even so, and would spread its NaNs.
    bool forgets = call->routine == GEMV || (!has_work(call) && call->routine == GEMM);
    if ((forgets && call->beta == 0) ||
        (!has_work(call) && (call->routine == DOT || call->routine == NRM2)))
        LIST_ADD(&job->arena, job->run.before,
                 {places[job->input_count - 1], .size = job->outputs->size});
    if (!has_work(call)) job->run.routine = NULL;
    else if (blas_scratch_size(call))
        call->operands[BLAS_SCRATCH] = job_borrow(job, blas_scratch_size(call));
}
