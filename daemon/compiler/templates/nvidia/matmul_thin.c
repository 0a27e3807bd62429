// Shallow or narrow products and convolutions in 16 bits on tensor cores. They are bound by memory,
// and a pipeline through local memory would spend its time on starting and ending.
#include "daemon/compiler/templates/register_operands.h"
#include "daemon/compiler/templates/test_problems.h"

enum { WARP_ROWS = 32, WARPS = 4, COLUMN_GRAIN = 16, WIDEST = 64 };

// A photo has too few channels to be read in runs.
static bool has_few_channels(const struct node *product) {
    return product->matmul.window && size_of(product->operands[0], COLUMN_AXIS) < ELEMENTS_PER_COPY;
}

// A warp waits for memory at each step of the depth, so only many warps can take many steps.
static bool is_thin(tensor product, const struct target *target) {
    enum { SHALLOW = 48, SMALL = 96, NARROW = 32, DEEPEST = 320, WARPS_PER_UNIT = 4 };
    struct product_sizes sizes = sizes_of(product);
    if (sizes.depth <= SHALLOW || MAX(sizes.depth, sizes.columns) <= SMALL) return true;
    if (sizes.depth > DEEPEST) return false;
    if (has_few_channels(product)) return sizes.columns <= (int64_t)2 * WIDEST;
    // The other templates would need a launch to pack the left operand.
    if (tiles_in(sizes, WARP_ROWS, WIDEST) < (int64_t)WARPS_PER_UNIT * target->compute_units)
        return sizes.depth % ELEMENTS_PER_COPY != 0;
    return sizes.columns <= NARROW;
}

static bool matches(tensor product, const struct compile_options *options) {
    return suits_register_operands(product, options) && is_thin(product, options->target);
}

static bool suits_prologue(const struct node *product, const struct group *producer,
                           const struct target *target) {
    (void)target;
    return !gathers_left_operand(product) && repays_repeating(producer, product, WIDEST);
}

static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    int64_t blocks = CEIL_DIV(sizes.columns, WIDEST);
    int width = (int)ROUND_UP(CEIL_DIV(sizes.columns, blocks), COLUMN_GRAIN);
    define_register_operands(writer, product);
    define_number(writer, "WIDTH", width);
    writer->launch.groups = CEIL_DIV(tiles_in(sizes, WARP_ROWS, width), WARPS);
    writer->launch.group_size = (size_t)32 * WARPS;
}

static tensor shallow_problem(struct graph *graph, cld_type type) {
    enum { ROWS = 200, DEPTH = 72, COLUMNS = 56 };
    tensor x = graph_input(graph, graph->node_count, type, SHAPE(ROWS, DEPTH));
    tensor weights = graph_input(graph, graph->node_count, type, SHAPE(COLUMNS, DEPTH));
    return widen(matmul(x, transpose(weights)));
}

const struct kernel_template matmul_thin_template = {
    .name = "matmul thin",
    .file = "nvidia/matmul_thin.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES},
    .matches = matches,
    .deepest = 1 << 12,
    .on_tensor_cores = true,
    .has_pointwise_prologue = true,
    .suits_prologue = suits_prologue,
    .arrange = arrange_register_operands,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {shallow_problem, CLD_F16},
              [FORM_CONVOLUTION] = {narrow_groups_problem, CLD_F16}},
};
