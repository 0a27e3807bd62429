// Small products and convolutions in 16 bits on tensor cores. Large tiles would leave most of the
// device idle. All loads of a small tile go out at once, so it can also afford to compute its rows.
#include <math.h>

#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/register_operands.h"
#include "daemon/compiler/templates/test_problems.h"

enum { LARGEST_GROUP = 512, HELD_BYTES = 46 << 10 };

// The kernel explains these.
static const struct sliced_tile {
    int height, width, slices, across, ahead;
} tiles[] = {
    {16, 16, 8, 1, 4}, {16, 32, 8, 1, 3}, {32, 32, 8, 1, 2},
    {16, 64, 4, 2, 3}, {32, 64, 4, 2, 2}, {32, 128, 2, 4, 2},
};

// In cycles. A compute unit loads about 48 bytes in each, and takes its tiles in turn.
static double time_of(const struct sliced_tile *tile, struct product_sizes sizes,
                      const struct target *target) {
    enum { START = 400, ELEMENTS_PER_CYCLE = 24 };
    double each = START + (double)((tile->height + tile->width) * sizes.depth) / ELEMENTS_PER_CYCLE;
    return each * ceil((double)tiles_in(sizes, tile->height, tile->width) / target->compute_units);
}

// With `holds_rows`, a tile's rows of the left operand must fit local memory. NULL if none do.
static const struct sliced_tile *fastest_tile(struct product_sizes sizes, bool holds_rows,
                                              const struct target *target) {
    const struct sliced_tile *best = NULL;
    for (const struct sliced_tile *tile = tiles; tile < tiles + LENGTH(tiles); tile++) {
        if (holds_rows && tile->height * ROUND_UP(sizes.depth, 4 * ROW_TEAM) * 2 > HELD_BYTES)
            continue;
        if (!best || time_of(tile, sizes, target) < time_of(best, sizes, target)) best = tile;
    }
    return best;
}

static bool is_quick(const struct node *product, bool holds_rows, double most_cycles,
                     const struct target *target) {
    struct product_sizes sizes = sizes_of(product);
    const struct sliced_tile *tile = fastest_tile(sizes, holds_rows, target);
    return tile && time_of(tile, sizes, target) <= most_cycles;
}

// It must beat one wave of the large tiles of matmul_mma, each of which takes the whole depth.
static bool matches(tensor product, const struct compile_options *options) {
    enum { START = 1500, CYCLES_PER_DEPTH = 16 };
    int64_t depth = product->matmul.depth;
    return suits_register_operands(product, options) && depth <= DEEPEST_IN_REGISTERS &&
           is_aligned(product->operands[0], COLUMN_AXIS, ELEMENTS_PER_COPY) &&
           is_quick(product, false, (double)(START + CYCLES_PER_DEPTH * depth), options->target);
}

// Each tile computes its rows again, which soon costs more than a launch.
static bool suits_prologue(const struct node *product, const struct group *producer,
                           const struct target *target) {
    enum { MOST_CYCLES = 3400 };
    return !gathers_left_operand(product) &&
           layout_in_memory(product->operands[1]).strides[COLUMN_AXIS] == 1 &&
           is_quick(product, producer->reduces, MOST_CYCLES, target);
}

static void launch(struct writer *writer, const struct node *product) {
    const struct group *prologue = writer->group->prologue;
    struct product_sizes sizes = sizes_of(product);
    const struct sliced_tile *tile =
        fastest_tile(sizes, prologue && prologue->reduces, writer->planner->target);
    define_register_operands(writer, product);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "SLICES", tile->slices);
    define_number(writer, "ACROSS", tile->across);
    define_number(writer, "AHEAD", tile->ahead);
    launch_tiles(writer, sizes, tile->height, tile->width,
                 (size_t)32 * tile->slices * tile->across);
}

// One product reads its left operand, one computes it pointwise, and one computes it by a norm.
static tensor problem(struct graph *graph, cld_type type) {
    enum { ROWS = 50, DEPTH = 1096, COLUMNS = 56 };
    tensor x = graph_input(graph, graph->node_count, type, SHAPE(ROWS, DEPTH));
    tensor weights = transpose(graph_input(graph, graph->node_count, type, SHAPE(COLUMNS, DEPTH)));
    tensor scaled = multiply(x, reduce(MAXIMUM, x, AXIS(1)));
    return CONCAT_OF(1, widen(matmul(x, weights)), widen(matmul(unary(ABS, x), weights)),
                     widen(matmul(scaled, weights)));
}

const struct kernel_template matmul_sliced_template = {
    .name = "matmul sliced",
    .file = "nvidia/matmul_sliced.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_SUBGROUP_SHUFFLE, LARGEST_GROUP},
    .matches = matches,
    .deepest = DEEPEST_IN_REGISTERS,
    .on_tensor_cores = true,
    .pairs_columns = true,
    .has_pointwise_prologue = true,
    .suits_prologue = suits_prologue,
    .arrange = arrange_register_operands,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests =
        {[FORM_PRODUCT] = {problem, CLD_F16}, [FORM_CONVOLUTION] = {convolution_problem, CLD_F16}},
};
