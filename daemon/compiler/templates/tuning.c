#include "daemon/compiler/templates/tuning.h"

#include <math.h>

#include "daemon/compiler/templates/matmul_clblast.h"
#include "daemon/compiler/templates/tiling.h"

bool product_kind_equal(const struct product_kind *a, const struct product_kind *b) {
    return a->kernel == b->kernel && a->challenger == b->challenger && a->type == b->type &&
           !memcmp(&a->sizes, &b->sizes, sizeof a->sizes);
}

tensor trial_product(struct graph *graph, const struct product_kind *kind) {
    struct product_sizes sizes = kind->sizes;
    bool transposes = kind->kernel->tiling->trial_transposes_right;
    tensor a = graph_input(graph, 0, kind->type, SHAPE(sizes.batches, sizes.rows, sizes.depth));
    tensor b = graph_input(graph, 1, kind->type,
                           transposes ? SHAPE(sizes.batches, sizes.columns, sizes.depth)
                                      : SHAPE(sizes.batches, sizes.depth, sizes.columns));
    if (kind->kernel->operands == INT8_OPERANDS) a = cast(a, CLD_I32), b = cast(b, CLD_I32);
    return matmul(a, transposes ? transpose(b) : b);
}

int last_choice(const struct product_kind *kind) {
    return kind->kernel->tiling->tile_count +
           (kind->challenger ? kind->challenger->tiling->tile_count : 0);
}

bool is_rival(const struct product_kind *kind, int choice) {
    if (choice != CHOICE_CLBLAST) return chosen_tile(kind->kernel, choice);
    return kind->kernel->tiling->rivals_clblast && clblast_takes(kind->type);
}

bool is_challenge(const struct kernel_template *kernel, int choice) {
    const struct tiling *tiling = kernel->tiling;
    return tiling->challenger && chosen_tile(tiling->challenger, choice - tiling->tile_count);
}

const struct tile *chosen_tile(const struct kernel_template *kernel, int choice) {
    const struct tiling *tiling = kernel->tiling;
    if (is_challenge(kernel, choice))
        return chosen_tile(tiling->challenger, choice - tiling->tile_count);
    return choice > CHOICE_DEFAULT && choice <= tiling->tile_count ? &tiling->tiles[choice - 1]
                                                                   : NULL;
}

bool can_challenge(tensor product, const struct kernel_template *kernel,
                   const struct compile_options *options) {
    const struct kernel_template *challenger = kernel->tiling ? kernel->tiling->challenger : NULL;
    return challenger && template_takes(challenger, product, options);
}

// Rounds to `bits` significant bits.
static int64_t rounded(int64_t size, int bits) {
    int dropped = MAX(ilogb((double)size) + 1 - bits, 0);
    return llround(ldexp((double)size, -dropped)) << dropped;
}

// Columns and depth are mostly those of weights, which come in few sizes and so can be kept finer.
int tuned_choice(tensor product, const struct kernel_template *kernel,
                 const struct compile_options *options) {
    if (options->matmul != CLD_MATMUL_AUTO || !options->choose || product->constant ||
        is_filter_gradient(product))
        return CHOICE_DEFAULT;
    struct product_sizes sizes = sizes_of(product);
    int bits = sizes.batches == 1 ? 4 : 1;
    struct product_kind kind = {
        kernel,
        kernel->tiling->trial_type ? kernel->tiling->trial_type : product->type,
        {rounded(sizes.batches, 1), rounded(sizes.rows, 2), rounded(sizes.columns, bits),
         ROUND_UP(rounded(sizes.depth, bits), 8)}};
    if (can_challenge(product, kernel, options)) kind.challenger = kernel->tiling->challenger;
    return options->choose(options->context, &kind);
}
