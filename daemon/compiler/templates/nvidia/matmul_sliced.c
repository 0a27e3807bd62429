// Small products and convolutions in 16 bits on tensor cores. Large tiles would leave most of the
// device idle. All loads of a small tile go out at once, so it can also afford to compute its rows.
#include <math.h>

#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/register_operands.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"

enum { LARGEST_GROUP = 512, HELD_BYTES = 46 << 10 };

// A tile's parameters, which the kernel explains.
enum { SLICES, ACROSS, AHEAD };

static const struct tile tiles[] = {
    {16, 16, {8, 1, 4}}, {16, 32, {8, 1, 3}}, {32, 32, {8, 1, 2}},
    {16, 64, {4, 2, 3}}, {32, 64, {4, 2, 2}}, {32, 128, {2, 4, 2}},
};

// A compute unit loads about 48 bytes in each cycle, and takes its tiles in turn.
static double cycles_with(const struct tile *tile, const struct node *product,
                          const struct target *target) {
    enum { START = 400, ELEMENTS_PER_CYCLE = 24 };
    struct product_sizes sizes = sizes_of(product);
    double each = START + (double)((tile->height + tile->width) * sizes.depth) / ELEMENTS_PER_CYCLE;
    return each * ceil((double)tiles_in(sizes, tile->height, tile->width) / target->compute_units);
}

// For a prologue that reduces, a tile's rows of the left operand must fit local memory.
static double cycles_holding_rows(const struct tile *tile, const struct node *product,
                                  const struct target *target) {
    int64_t bytes = tile->height * ROUND_UP(product->matmul.depth, 4 * ROW_TEAM) * 2;
    return bytes <= HELD_BYTES ? cycles_with(tile, product, target) : INFINITY;
}

static const struct tiling tiling = {tiles, LENGTH(tiles), .estimate = cycles_with};
static const struct tiling holding_rows = {tiles, LENGTH(tiles), .estimate = cycles_holding_rows};

// It must beat one wave of the large tiles of matmul_mma, each of which takes the whole depth.
static bool matches(tensor product, const struct compile_options *options) {
    enum { START = 1500, CYCLES_PER_DEPTH = 16 };
    int64_t depth = product->matmul.depth;
    return suits_register_operands(product, options) && depth <= DEEPEST_IN_REGISTERS &&
           is_aligned(product->operands[0], COLUMN_AXIS, ELEMENTS_PER_COPY) &&
           least_estimate(&tiling, product, options->target) <=
               (double)(START + CYCLES_PER_DEPTH * depth);
}

// Each tile computes its rows again, which soon costs more than a launch.
static bool suits_prologue(const struct node *product, const struct group *producer,
                           const struct target *target) {
    enum { MOST_CYCLES = 3400 };
    return !gathers_left_operand(product) &&
           layout_in_memory(product->operands[1]).strides[COLUMN_AXIS] == 1 &&
           least_estimate(producer->reduces ? &holding_rows : &tiling, product, target) <=
               MOST_CYCLES;
}

static void launch(struct writer *writer, const struct node *product) {
    const struct group *prologue = writer->group->prologue;
    const struct target *target = writer->planner->target;
    const struct tile *tile = product->matmul.tile;
    if (prologue && prologue->reduces && isinf(cycles_holding_rows(tile, product, target))) {
        tile = quickest_tile(&holding_rows, product, target);
        writer->launch.tile = (int)(tile - tiles);
    }
    define_register_operands(writer, product);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "SLICES", tile->parameters[SLICES]);
    define_number(writer, "ACROSS", tile->parameters[ACROSS]);
    define_number(writer, "AHEAD", tile->parameters[AHEAD]);
    launch_tiles(writer, sizes_of(product), tile->height, tile->width,
                 (size_t)32 * tile->parameters[SLICES] * tile->parameters[ACROSS]);
}

// One product reads its left operand, one computes it pointwise, and one computes it by a norm.
// The last is shallower, so that every tile can hold its rows.
static tensor problem(struct graph *graph, cld_type type) {
    enum { ROWS = 50, DEPTH = 1096, SHALLOW = 648, COLUMNS = 56 };
    tensor x = graph_input(graph, graph->node_count, type, SHAPE(ROWS, DEPTH));
    tensor weights = transpose(graph_input(graph, graph->node_count, type, SHAPE(COLUMNS, DEPTH)));
    tensor y = graph_input(graph, graph->node_count, type, SHAPE(ROWS, SHALLOW));
    tensor fewer = transpose(graph_input(graph, graph->node_count, type, SHAPE(COLUMNS, SHALLOW)));
    tensor scaled = multiply(y, reduce(MAXIMUM, y, AXIS(1)));
    return CONCAT_OF(1, widen(matmul(x, weights)), widen(matmul(unary(ABS, x), weights)),
                     widen(matmul(scaled, fewer)));
}

const struct kernel_template matmul_sliced_template = {
    .name = "matmul sliced",
    .file = "nvidia/matmul_sliced.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_SUBGROUP_SHUFFLE, LARGEST_GROUP},
    .matches = matches,
    .deepest = DEEPEST_IN_REGISTERS,
    .tiling = &tiling,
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
