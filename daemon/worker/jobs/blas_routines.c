#include "daemon/worker/jobs/blas_routines.h"

#include <string.h>

#include "cld_math.h"
#include "daemon/compiler/templates/matmul_clblast.h"
#include "proto/types.h"

enum { ANY_RANK = -1 };

static const struct routine_form {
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
    bool transposes_a = call->flags & CLD_TRANSPOSE_A, transposes_b = call->flags & CLD_TRANSPOSE_B;
    int64_t m = result->dims[0], n = result->dims[1], k = a->dims[!transposes_a];
    bool agree;
    switch (call->routine) {
    case GEMV:
        agree = b->dims[0] == k && a->dims[transposes_a] == m;
        m = a->dims[0], n = a->dims[1], k = 1;
        break;
    case GER: agree = a->dims[0] == m && b->dims[0] == n, k = 1; break;
    case GEMM:
        agree =
            a->dims[transposes_a] == m && b->dims[transposes_b] == k && b->dims[!transposes_b] == n;
        break;
    case SYRK: agree = a->dims[transposes_a] == n && m == n; break;
    case TRSM: agree = a->dims[transposes_a] == k && k == (call->flags & CLD_RIGHT ? n : m); break;
    default: m = n = 1, k = shape_count(a); agree = call->routine == NRM2 || shape_count(b) == k;
    }
    call->rows = m, call->columns = n, call->depth = k;
    return agree;
}

static bool check_operands(struct job *job, const struct routine_form *form, struct blas *call) {
    const struct device_info *info = job_device(job);
    const char *given = "";
    bool fits = true, typed = call->type == CLD_F32 || call->type == CLD_F64;
    for (size_t i = 0; i < form->count; i++) {
        const struct operand *operand = &job->operands.given[i];
        fits &= form->operands[i].rank == ANY_RANK || form->operands[i].rank == operand->shape.rank;
        typed &= operand->type == call->type;
        given = arena_format(&job->arena, "%s%s%s %s%s", given, i ? ", " : "", operand->name,
                             type_name(operand->type), shape_text(&job->arena, &operand->shape));
    }
    if (!typed)
        return error_set(&job->error, CLD_INVALID, "%s takes f32 alone or f64 alone, not %s",
                         form->name, given);
    if (!fits || !take_sizes(call, job->operands.given, form->count))
        return error_set(
            &job->error, CLD_INVALID, "%s takes %s%s, not %s", form->name, form->rule,
            call->flags & (CLD_TRANSPOSE_A | CLD_TRANSPOSE_B) ? " after transposing" : "", given);
    return call->type == CLD_F32 || info->has_f64 ||
           error_set(&job->error, CLD_UNSUPPORTED, "%s in f64 needs cl_khr_fp64, which %s lacks",
                     form->name, info->description->name);
}

static bool check_request(struct job *job, const struct routine_form *form, const Cld__Blas *wire) {
    if (wire->flags & ~form->flags)
        return error_set(&job->error, CLD_INVALID, "%s does not take the flags %u", form->name,
                         wire->flags & ~form->flags);
    bool fits = wire->n_arguments == form->count;
    for (size_t i = 0; fits && i < form->count; i++) {
        fits = i + 1 < form->count ? wire->arguments[i]->kind == ARGUMENT(READ)
                                   : argument_changes(wire->arguments[i]);
        job->operands.given[i].name = form->operands[i].name;
    }
    return fits ||
           error_set(&job->error, CLD_INVALID, "%s takes %zu arguments, and changes the last alone",
                     form->name, form->count);
}

bool blas_check(struct job *job, struct blas *call) {
    const Cld__Blas *wire = job->submit->blas;
    const struct routine_form *form = forms;
    while (form < forms + ROUTINE_COUNT && strcmp(form->name, wire->routine) != 0) form++;
    if (form == forms + ROUTINE_COUNT)
        return error_set(&job->error, CLD_UNSUPPORTED, "there is no routine \"%.*s\"",
                         CLIPPED(wire->routine, 200));
    if (!check_request(job, form, wire) || !arguments_check(job, wire->arguments)) return false;
    job->operands.outputs->name = "result";
    *call = (struct blas){(enum blas_routine)(form - forms), job->operands.given->type, wire->flags,
                          wire->alpha, wire->beta};
    if (!check_operands(job, form, call)) return false;
    if (!blas_has_work(call) && job->operands.outputs->size && call->routine >= GEMV &&
        call->beta != 1 && (call->beta != 0 || call->routine == SYRK))
        return error_set(&job->error, CLD_UNSUPPORTED, "%s cannot scale its result when A is empty",
                         form->name);
    return true;
}

static int tile_of(const struct blas *call) { return call->routine >= GEMM ? LIBRARY_TILE : 1; }

void blas_choose_blocks(struct blas *call, const struct target *target) {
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

struct blocking blas_padded_block(const struct blas *call) {
    size_t tile = (size_t)tile_of(call);
    return (struct blocking){ROUND_UP(call->blocking.rows, tile),
                             ROUND_UP(call->blocking.columns, tile),
                             ROUND_UP(call->blocking.depth, tile)};
}
