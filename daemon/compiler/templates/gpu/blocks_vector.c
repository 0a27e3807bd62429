// Products of a few rows by quantised weights on any GPU, in f32.
#include "daemon/compiler/templates/block_products.h"
#include "daemon/compiler/templates/tensor_cores.h"

enum { DEEPEST = 1 << 17, GROUP_SIZE = 256, ROWS_AT_ONCE = 4 };

// With more rows it is faster to decode the matrix into scratch, for a tiled product.
static bool matches(tensor product, const struct compile_options *options) {
    int64_t most = suits_tensor_cores(product, options) ? 16 : 80;
    return size_of(product, ROW_AXIS) <= most && has_block_weights(product, DEEPEST);
}

// A work-group of one row that has its compute unit to itself gets more work-items, to hide its
// waits.
static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    const struct target *target = writer->planner->target;
    int rows = rows_at_once(product, ROWS_AT_ONCE), items = GROUP_SIZE;
    if (rows == 1 && tiles_in(sizes, rows, PANEL_LINES) <= target->compute_units &&
        target->max_group_size >= 2 * GROUP_SIZE)
        items *= 2;
    pass_block_format(writer, product->operands[1]);
    define_number(writer, "ROWS", rows);
    define_number(writer, "ITEMS", items);
    count_decoding(writer, CEIL_DIV(sizes.rows, rows) * sizes.columns * sizes.depth);
    launch_tiles(writer, sizes, rows, PANEL_LINES, items);
}

static tensor problem(struct graph *graph, cld_type type) { return times_blocks(graph, type, 2); }

const struct kernel_template blocks_vector_template = {
    .name = "blocks vector",
    .file = "gpu/blocks_vector.cl",
    .needs = {GPU_ONLY, .group_size = GROUP_SIZE},
    .matches = matches,
    .deepest = DEEPEST,
    .scalar_epilogue = true,
    .arrange = arrange_blocks,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {problem, CLD_F32}},
};
