// What happens to a product once its template is known.
#include "daemon/compiler/templates/matmul_clblast.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/tuning.h"

// Split-K: makes the product a sum of shallower ones, which run as a batch in the widened type.
static void split_depth(tensor product, const struct target *target) {
    int64_t span = depth_of_parts(product, target);
    if (span >= product->matmul.depth) return;
    tensor parts = resized_product(product, 0, CEIL_DIV(product->matmul.depth, span));
    parts->matmul.whole_depth = product->matmul.depth;
    parts->matmul.depth = span;
    parts->stored = type_widened(parts->type);
    replace_node(product, sum_of_parts(parts));
}

void assign_template(tensor product, const struct kernel_template *kernel,
                     const struct compile_options *options) {
    bool is_challenged = can_challenge(product, kernel, options);
    int choice = kernel->tiling ? tuned_choice(product, kernel, options) : CHOICE_DEFAULT;
    const struct tile *wanted = kernel->tiling ? chosen_tile(kernel, choice) : NULL;
    if (is_challenged && (is_challenge(kernel, choice) || options->target->prefers_challengers))
        kernel = kernel->tiling->challenger;
    struct template_use clblast = {&matmul_clblast_template, FORM_PRODUCT};
    if (choice == CHOICE_CLBLAST && form_of(product) == FORM_PRODUCT &&
        product->matmul.depth <= clblast.kernel->deepest && !is_rejected(clblast, options->target))
        kernel = clblast.kernel;
    product->matmul.kernel = kernel;
    if (kernel->arrange) kernel->arrange(product, options);
    if (!kernel->tiling) return;
    product->matmul.tile = choose_tile(product, options->target, wanted);
    split_depth(product, options->target);
}
