#include "daemon/worker/routine.h"

#include <limits.h>
#include <string.h>

#include "cld_math.h"
#include "daemon/worker/arguments.h"
#include "daemon/worker/operands.h"
#include "proto/types.h"

enum { ANY_RANK = -1, LARGEST_TILE = 128 };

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
    const struct device_facts *facts = device_facts(job->worker->device);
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
    return call->type == CLD_F32 || facts->has_f64 ||
           error_set(&job->error, CLD_UNSUPPORTED, "%s in f64 needs cl_khr_fp64, which %s lacks",
                     form->name, facts->description->name);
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

static void prepare(struct task *task) {
    struct job *job = CONTAINER(task, struct job, task);
    const struct blas *call = job->run.routine;
    task_end_planning();
    blas_prepare(job->worker->device, call->routine, call->type, &job->task_error);
}

static bool has_work(const struct blas *call) { return call->rows && call->columns && call->depth; }

// The routines of two matrices work on copies that are padded to whole tiles.
static double padded(const struct blas *call, size_t size) {
    return (double)(call->routine >= GEMM ? ROUND_UP(size, LARGEST_TILE) : size);
}

static bool charge_scratch(struct job *job, const struct form *form, const struct blas *call) {
    const struct device_facts *facts = device_facts(job->worker->device);
    double m = padded(call, call->rows), n = padded(call, call->columns),
           k = padded(call, call->depth);
    double size = (double)type_size(call->type), largest = MAX(m * n, MAX(m, n) * k),
           bytes = size * (m * k + k * n + m * n);
    if (call->routine < GEMM) return true;
    if (largest > INT_MAX || largest * size > (double)facts->description->max_allocation ||
        bytes > (double)facts->capacity)
        return error_set(
            &job->error, CLD_NO_MEMORY,
            "%s needs %.0f bytes for padded copies of its matrices, which is too much for %s",
            form->name, bytes, facts->description->name);
    job->hidden_bytes += (size_t)bytes;
    return true;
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
    struct blas call = {(enum routine)(form - forms), job->given->type, wire->flags, wire->alpha,
                        wire->beta};
    if (!check_operands(job, form, &call)) return;
    if (!has_work(&call) && job->outputs->size && call.routine >= GEMV && call.beta != 1 &&
        (call.beta != 0 || call.routine == SYRK))
        error_set(&job->error, CLD_UNSUPPORTED, "%s cannot scale its result when A is empty",
                  form->name);
    job->run.routine = arena_duplicate(&job->arena, &call, sizeof call);
    if (has_work(&call) && charge_scratch(job, form, &call) &&
        !blas_is_prepared(job->worker->device, call.routine, call.type))
        job_start_task(job, prepare);
}

void routine_bind(struct job *job) {
    struct blas *call = job->run.routine;
    // CLBlast's trsm reads and writes back all of the buffer that lies before B.
    unsigned rules = ARGUMENTS_STAY_APART | (call->routine == TRSM ? ARGUMENTS_START_AT_ZERO : 0);
    const struct place *places = arguments_bind(job, job->submit->blas->arguments, rules);
    memcpy(call->operands, places, job->input_count * sizeof *places);
    // CLBlast's gemv reads y even so, and would spread its NaNs.
    bool forgets = call->routine == GEMV || (!has_work(call) && call->routine == GEMM);
    if ((forgets && call->beta == 0) ||
        (!has_work(call) && (call->routine == DOT || call->routine == NRM2)))
        LIST_ADD(&job->arena, job->run.before,
                 {places[job->input_count - 1], .size = job->outputs->size});
    if (!has_work(call)) job->run.routine = NULL;
}

// CLBlast is several times as slow as the tuned kernels.
struct cost routine_cost(const struct job *job) {
    enum { SLOWNESS = 4 };
    const struct blas *call = job->run.routine;
    struct launch launch = {.flops = 2.0 * SLOWNESS * padded(call, call->rows) *
                                     padded(call, call->columns) * padded(call, call->depth)};
    for (size_t i = 0; i < job->input_count; i++) launch.bytes += (double)job->inputs[i].size;
    return launch_cost(&job->worker->target, &launch);
}
