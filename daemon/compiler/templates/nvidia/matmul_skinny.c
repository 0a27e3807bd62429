// Products of few rows on tensor cores, by weights that are quantised or in 16 bits.
#include <math.h>

#include "daemon/compiler/templates/block_products.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/slabs.h"
#include "daemon/compiler/templates/test_problems.h"

enum { DEEPEST = 1 << 17, FEWEST_WARPS = 8, MOST_WARPS = 16, NARROW_STRIP = 16 };
enum { FEW_ROWS = 8, MOST_ROWS = 32 };

// A shallow product would leave warps idle, and a large one of few columns compute units.
static bool takes_floats(tensor product, const struct target *target) {
    enum { SHALLOWEST = 256, SMALL = 1 << 21 };
    struct product_sizes sizes = sizes_of(product);
    tensor b = product->operands[1];
    return sizes.depth >= SHALLOWEST &&
           (b->constant || is_aligned(b, ROW_AXIS, ELEMENTS_PER_COPY)) &&
           (count_of(b) <= SMALL || sizes.columns / NARROW_STRIP >= target->compute_units / 4);
}

// Whether MOST_WARPS have the registers for two slabs of these codes, and for this many rows.
static bool suits_most_warps(const struct node *blocks, int64_t rows) {
    return blocks->blocks->format.bits <= (rows <= FEW_ROWS ? 8 : 6) && rows <= 2 * FEW_ROWS;
}

// Quantised weights come so fast that more rows must lie in local memory to keep up.
static bool matches(tensor product, const struct compile_options *options) {
    int64_t rows = size_of(product, ROW_AXIS);
    if (rows > MOST_ROWS || product->matmul.depth > DEEPEST) return false;
    tensor blocks = blocks_of_product(product);
    if (blocks)
        return (rows <= FEW_ROWS || suits_most_warps(blocks, rows)) &&
               decodes_for_tensor_cores(product, options);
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

// How the work-groups share a product.
struct division {
    struct slab_tile tile;
    int split; // The work-groups that share a tile's depth.
};

static int width_of(struct division division) {
    return division.tile.strips * division.tile.strip_columns;
}

static int64_t groups_in(struct division division, const struct node *product) {
    return CEIL_DIV(sizes_of(product).columns, width_of(division)) * division.split;
}

// In nanoseconds, as measured on an H200. A compute unit holds one work-group. Its weights come
// from memory, its rows from the second-level cache, and each strip reads those from the first.
static double estimate_time(struct division division, const struct node *product, int units) {
    const double memory_rate = 28, second_level_rate = 50, first_level_rate = 70; // Of one unit.
    const double turn = 400, start = 700, join = 2300;
    struct product_sizes sizes = sizes_of(product);
    const struct node *b = product->operands[1];
    struct slab_tile tile = division.tile;
    double all_weights = (double)(count_of(b) * type_size(b->stored));
    double weights = all_weights / (double)sizes.columns * width_of(division) / division.split;
    double rows = 2.0 * (double)(sizes.rows * sizes.depth) / division.split;
    int64_t sharers = (int64_t)division.split * (tile.warps / tile.strips);
    double busy = fmax((weights + rows) / second_level_rate,
                       (weights + tile.strips * rows) / first_level_rate);
    double waiting = turn * ceil((double)sizes.depth / (double)(SLAB_STEP * sharers));
    double waves = ceil((double)groups_in(division, product) / units);
    double time = fmax(all_weights / units / memory_rate, waves * fmax(busy, waiting));
    time += waves * (start + (busy + waiting) / 5); // They never overlap in full.
    if (division.split == 1) return time;
    double sums = sizeof(float) * (double)(sizes.rows * width_of(division) * division.split);
    return time + join + sums / second_level_rate;
}

// No work-group may run long. Work-groups that share a depth need a counter, and must not be cut
// apart by a slice. Constants are computed beside the jobs, and may use no counter.
static bool is_possible(struct division division, const struct node *product, int units) {
    return width_of(division) * product->matmul.depth <= (int64_t)PANEL_LINES * DEEPEST &&
           (division.split == 1 || (!product->constant && groups_in(division, product) <= units));
}

// With plain weights, MOST_WARPS have the registers only for few rows and narrow strips.
static struct division divide_work(const struct node *product, int rows, int units) {
    enum { MOST_SPLIT = 8 };
    bool is_quantized = has_quantized_slabs(product);
    bool is_light = is_quantized ? suits_most_warps(product->operands[1], rows) : rows <= FEW_ROWS;
    int warps = is_light ? MOST_WARPS : FEWEST_WARPS;
    int narrowest = is_quantized ? PANEL_LINES : NARROW_STRIP;
    int widest = is_light ? narrowest : PANEL_LINES;
    struct division best = {{rows, warps, 1, narrowest}, 1};
    double shortest = INFINITY;
    for (int columns = narrowest; columns <= widest; columns *= 2)
        for (int strips = 1; strips <= warps; strips++)
            for (int split = 1; split <= MOST_SPLIT; split *= 2) {
                struct division trial = {{rows, warps, strips, columns}, split};
                if (!is_possible(trial, product, units)) break;
                double time = estimate_time(trial, product, units);
                if (time < shortest) shortest = time, best = trial;
            }
    return best;
}

static void launch(struct writer *writer, const struct node *product) {
    int rows = writer->group->prologue ? 1 : MAX(rows_at_once(product, MOST_ROWS), FEW_ROWS);
    struct division division = divide_work(product, rows, writer->planner->target->compute_units);
    launch_slabs(writer, product, division.tile);
    define_number(writer, "SPLIT", division.split);
    if (division.split == 1) return;
    writer->launch.groups *= division.split;
    pass_scratch(writer, "partials", writer->launch.groups * rows * width_of(division));
    pass_counters(writer);
}

static tensor problem(struct graph *graph, cld_type type) {
    enum { ROWS = 3, COLUMNS = 40, DEPTH = 20008 }; // Work-groups share this depth.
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
    .prologue_weights = 1 << 20,
    .pairs_columns = true,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {problem, CLD_F16}},
};
