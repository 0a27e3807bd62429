// Where a product narrowed its f32 operands to f16, its result is stored as f16 too. Batched
// products are left out: they are mostly attention scores, whose masks lie beyond the range of f16.
// Under the precision f16, a GPU also narrows the tensors that it quantises dynamically.
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

// An int8 product narrows nothing, so its scaled sums follow the precision that the program asks.
static bool gives_f32(const struct node *product, const struct compile_options *options) {
    return product->type == CLD_F32 ||
           (is_int8_product(product) && options->precision == CLD_PRECISION_F16);
}

static bool can_narrow(const struct group *group, const struct compile_options *options) {
    const struct node *product = group->product;
    if (!product || !gives_f32(product, options) || group->result->stored != CLD_F32 ||
        group->result->is_result || product->matmul.whole_depth)
        return false;
    const struct kernel_template *kernel = product->matmul.kernel;
    bool narrows = kernel->on_tensor_cores || kernel->narrows;
    if (!product->matmul.window) return narrows && batch_count(product) == 1;
    return narrows || memory_of(product->operands[0], &(struct layout){0})->stored == CLD_F16;
}

// A tensor whose range is wanted is on its way to 8 bits, and is then an operand of a product.
static bool narrow_ranged(const struct group *group, const struct compile_options *options) {
    if (group->result->primitive != RANGE || options->precision != CLD_PRECISION_F16 ||
        is_cpu(options->target))
        return false;
    struct node *x = memory_of(group->result->operands[1], &(struct layout){0});
    if (x->stored != CLD_F32 || x->primitive < COPY || x->primitive > MATMUL || x->is_result)
        return false;
    x->stored = CLD_F16;
    return true;
}

// A residual's sum that could not be a product's epilogue, as where a roll comes between them.
static bool adds_narrowed_results(const struct group *group) {
    const struct node *result = group->result;
    bool adds = result->primitive == ADD && result->stored == CLD_F32 && !result->is_result;
    for (size_t i = 0; adds && i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        const struct node *node = term->node;
        if (!type_is_float(node->type) || term->kind == TERM_ALIAS) continue;
        if (term->kind == TERM_COMPUTE && node->primitive == ADD) continue;
        if (term->kind == TERM_COMPUTE && node->primitive == GATHER) node = node->operands[0];
        else adds = term->kind == TERM_LOAD;
        adds = adds && node->type == CLD_F32 && node->stored == CLD_F16;
    }
    return adds;
}

bool narrow_results(struct compilation *compilation) {
    bool changed = false;
    for (size_t i = 0; i < compilation->groups.count; i++) {
        const struct group *group = compilation->groups.items[i];
        changed |= narrow_ranged(group, compilation->options);
        if (!can_narrow(group, compilation->options) && !adds_narrowed_results(group)) continue;
        group->result->stored = CLD_F16;
        changed = true;
    }
    return changed;
}
