// Products of few rows on tensor cores, by weights that are quantised or in 16 bits.
#include "daemon/compiler/templates/block_products.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"

enum { DEEPEST = 1 << 17, MOST_WARPS = 8, ROWS_AT_ONCE = 32, MMA_ROWS = 8, MMA_COLUMNS = 16 };

// Codes are decoded to f16.
static bool takes_blocks(tensor product, const struct block_format *format) {
    bool is_bf16 = format->bits == 16 && format->scale_type == CLD_BF16;
    return (product->type == CLD_BF16) == is_bf16 && size_of(product, ROW_AXIS) <= 4 * ROWS_AT_ONCE;
}

// A shallow product would leave warps idle. A large one of few columns would leave compute units
// idle, since no work-groups share a depth here.
static bool takes_floats(tensor product, const struct target *target) {
    enum { SHALLOWEST = 256, SMALL = 1 << 21 };
    struct product_sizes sizes = sizes_of(product);
    tensor b = product->operands[1];
    return sizes.rows <= 2 * MMA_ROWS && sizes.depth >= SHALLOWEST &&
           (b->constant || is_aligned(b, ROW_AXIS, ELEMENTS_PER_COPY)) &&
           (count_of(b) <= SMALL || sizes.columns / MMA_COLUMNS >= target->compute_units / 4);
}

static bool matches(tensor product, const struct compile_options *options) {
    if (!suits_tensor_cores(product, options) || batch_count(product) > 1 ||
        product->matmul.depth > DEEPEST)
        return false;
    tensor blocks = blocks_of_product(product);
    return blocks ? takes_blocks(product, &blocks->blocks->format)
                  : takes_floats(product, options->target);
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    tensor blocks = blocks_of_product(product);
    product->operands[0] = in_aligned_rows(product, product->operands[0]);
    product->operands[1] =
        blocks ? blocks : in_aligned_rows(product, transpose(product->operands[1]));
}

static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    bool is_quantized = product->operands[1]->primitive == PACK_BLOCKS;
    int rows = MAX(rows_at_once(product, ROWS_AT_ONCE), MMA_ROWS);
    int columns = is_quantized ? PANEL_LINES : MMA_COLUMNS, warps = MOST_WARPS;
    if (is_quantized) {
        pass_block_format(writer, product->operands[1]);
        count_decoding(writer, CEIL_DIV(sizes.rows, rows) * sizes.columns * sizes.depth);
    }
    define_operand_type(writer, product);
    define_number(writer, "ROWS", rows);
    define_number(writer, "COLUMNS", columns);
    define_number(writer, "WARPS", warps);
    launch_tiles(writer, sizes, rows, columns, (size_t)32 * warps);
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
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES, 32 * MOST_WARPS},
    .matches = matches,
    .deepest = DEEPEST,
    .on_tensor_cores = true,
    .scalar_epilogue = true,
    .prologue_weights = 1 << 19,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {problem, CLD_F16}},
};
