// What happens to a product once its template is known.
#include "daemon/compiler/templates/matmul_clblast.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/tuning.h"

// A tiling with an estimate needs no tuner, but the self-test still chooses each of its tiles.
static bool takes_choice(tensor product, const struct kernel_template *kernel,
                         const struct compile_options *options) {
    struct template_use use = {kernel, form_of(product)};
    return kernel->tiling && (!kernel->tiling->estimate || is_under_test(use, options->target));
}

void assign_template(tensor product, const struct kernel_template *kernel,
                     const struct compile_options *options) {
    bool is_challenged = can_challenge(product, kernel, options);
    int choice = takes_choice(product, kernel, options) ? tuned_choice(product, kernel, options)
                                                        : CHOICE_DEFAULT;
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
    split_depth(product, depth_of_parts(product, options->target));
}
