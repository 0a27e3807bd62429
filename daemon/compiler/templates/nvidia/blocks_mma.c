// Products of more than a few rows by quantised weights on tensor cores, by mma.sync.
#include "daemon/compiler/templates/block_products.h"
#include "daemon/compiler/templates/slabs.h"
#include "daemon/compiler/templates/tiling.h"

enum { DEEPEST = 1 << 15, FEWEST_ROWS = 16, MOST_ROWS = 64, WARPS = 4 };

// With more rows wgmma makes up for decoding the matrix into scratch.
static bool matches(tensor product, const struct compile_options *options) {
    enum { MOST_BESIDE_WGMMA = 320 };
    return product->matmul.depth <= DEEPEST && decodes_for_tensor_cores(product, options) &&
           (size_of(product, ROW_AXIS) <= MOST_BESIDE_WGMMA ||
            !has_features(options->target, FEATURE_WGMMA));
}

static int height_of(const struct node *product) {
    return MAX(rows_at_once(product, MOST_ROWS), FEWEST_ROWS);
}

// The depth is cut into as many parts as the device runs at once.
static void arrange(tensor product, const struct compile_options *options) {
    enum { FEWEST_STEPS = 4, GROUPS_PER_UNIT = 2 };
    product->operands[0] = in_aligned_rows(product, product->operands[0]);
    product->operands[1] = blocks_of_product(product);
    int64_t tiles = tiles_in(sizes_of(product), height_of(product), WARPS * PANEL_LINES);
    int64_t parts = MAX((int64_t)GROUPS_PER_UNIT * options->target->compute_units / tiles, 1);
    int64_t steps = CEIL_DIV(product->matmul.depth, parts * SLAB_STEP);
    split_depth(product, SLAB_STEP * MAX(steps, FEWEST_STEPS));
}

static void launch(struct writer *writer, const struct node *product) {
    launch_slabs(writer, product,
                 (struct slab_tile){height_of(product), WARPS, WARPS, PANEL_LINES});
}

static tensor problem(struct graph *graph, cld_type type) { return times_blocks(graph, type, 20); }

const struct kernel_template blocks_mma_template = {
    .name = "blocks mma",
    .file = "nvidia/blocks_mma.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES, 32 * WARPS},
    .matches = matches,
    .deepest = DEEPEST,
    .on_tensor_cores = true,
    .pairs_columns = true,
    .arrange = arrange,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {problem, CLD_F16}},
};
