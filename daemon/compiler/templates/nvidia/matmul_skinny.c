// Products of few rows on tensor cores, by weights that are quantised or in 16 bits.
#include "daemon/compiler/templates/block_products.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/slabs.h"
#include "daemon/compiler/templates/test_problems.h"

enum { DEEPEST = 1 << 17, FEWEST_WARPS = 8, MOST_WARPS = 16, MOST_ROWS = 8 };

// A shallow product would leave warps idle. A large one of few columns would leave compute units
// idle, since no work-groups share a depth here.
static bool takes_floats(tensor product, const struct target *target) {
    enum { SHALLOWEST = 256, SMALL = 1 << 21 };
    struct product_sizes sizes = sizes_of(product);
    tensor b = product->operands[1];
    return sizes.depth >= SHALLOWEST &&
           (b->constant || is_aligned(b, ROW_AXIS, ELEMENTS_PER_COPY)) &&
           (count_of(b) <= SMALL ||
            sizes.columns / PLAIN_SLAB_COLUMNS >= target->compute_units / 4);
}

static bool matches(tensor product, const struct compile_options *options) {
    if (size_of(product, ROW_AXIS) > MOST_ROWS || product->matmul.depth > DEEPEST) return false;
    if (blocks_of_product(product)) return decodes_for_tensor_cores(product, options);
    return batch_count(product) == 1 && suits_tensor_cores(product, options) &&
           takes_floats(product, options->target);
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    tensor blocks = blocks_of_product(product);
    product->operands[0] = in_aligned_rows(product, product->operands[0]);
    product->operands[1] =
        blocks ? blocks : in_aligned_rows(product, transpose(product->operands[1]));
}

// No other work-group hides the waits of one that has its compute unit to itself. So it gets more
// warps, and asks for its next blocks early, unless those would hold up its prologue's loads.
static void launch(struct writer *writer, const struct node *product) {
    const struct target *target = writer->planner->target;
    int columns = slab_columns(product);
    bool is_alone = tiles_in(sizes_of(product), MOST_ROWS, columns) <= target->compute_units;
    int warps = is_alone ? MIN(MOST_WARPS, target->max_group_size / 32) : FEWEST_WARPS;
    define_number(writer, "PREFETCHES",
                  is_alone && columns == PANEL_LINES && !writer->group->prologue);
    launch_slabs(writer, product, MOST_ROWS, columns, warps);
}

static tensor problem(struct graph *graph, cld_type type) {
    enum { ROWS = 3, COLUMNS = 40, DEPTH = 1096 };
    tensor x = graph_input(graph, graph->node_count, type, SHAPE(ROWS, DEPTH));
    tensor weights = graph_input(graph, graph->node_count, type, SHAPE(COLUMNS, DEPTH));
    tensor few =
        CONCAT_OF(1, widen(matmul(x, transpose(weights))), times_blocks(graph, type, ROWS));
    return CONCAT_OF(0, flatten(few), flatten(prologue_problem(graph, type)));
}

const struct kernel_template matmul_skinny_template = {
    .name = "matmul skinny",
    .file = "nvidia/matmul_skinny.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES, 32 * FEWEST_WARPS},
    .matches = matches,
    .deepest = DEEPEST,
    .on_tensor_cores = true,
    .scalar_epilogue = true,
    .prologue_weights = 1 << 20,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {problem, CLD_F16}},
};
