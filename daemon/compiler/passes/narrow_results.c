// Where a product narrowed its f32 operands to f16, its result is stored as f16 too. Batched
// products are left out: they are mostly attention scores, whose masks lie beyond the range of f16.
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

bool narrow_results(struct compilation *compilation) {
    bool changed = false;
    for (size_t i = 0; i < compilation->groups.count; i++) {
        const struct group *group = compilation->groups.items[i];
        if (!can_narrow(group, compilation->options)) continue;
        group->result->stored = CLD_F16;
        changed = true;
    }
    return changed;
}
