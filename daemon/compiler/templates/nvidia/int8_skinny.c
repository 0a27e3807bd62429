// Small, dynamically quantised products on tensor cores. They take about as long as a launch does,
// so this template spares them another: it quantises its left operand itself, as a prologue.
#include <math.h>

#include "daemon/compiler/templates/dynamic_quantization.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/tiling.h"

enum { GROUP_SIZE = 256, MEMORY_BYTES = 46 << 10, RUN = 128 };

static const struct tile tiles[] = {{16, 64}, {32, 128}};

// The bytes from one row to the next in local memory, which avoid bank conflicts.
static int64_t pitch_of(const struct node *product) {
    return ROUND_UP(product->matmul.depth, RUN) + RUN / 2;
}

// About how many clock cycles the busiest compute unit takes. Each tile quantises its rows, loads
// its columns' weights, multiplies them, and runs the epilogue.
static double cycles_with(const struct tile *tile, const struct node *product,
                          const struct target *target) {
    if (tile->height * pitch_of(product) > MEMORY_BYTES) return INFINITY;
    struct product_sizes sizes = sizes_of(product);
    int64_t waves = CEIL_DIV(tiles_in(sizes, tile->height, tile->width), target->compute_units);
    double area = tile->height * tile->width;
    double each_depth = 0.09 * tile->height + 0.02 * tile->width + 0.0004 * area;
    return (double)waves * (each_depth * (double)pitch_of(product) + 0.1 * area);
}

static const struct tiling tiling = {tiles, LENGTH(tiles), .estimate = cycles_with};

static bool matches(tensor product, const struct compile_options *options) {
    enum { MOST_CYCLES = 12000 };
    return is_dynamically_quantized(product) &&
           least_estimate(&tiling, product, options->target) <= MOST_CYCLES;
}

static void launch(struct writer *writer, const struct node *product) {
    enum { ELEMENTS_AT_ONCE = 12288 }; // Of a work-group's rows.
    const struct tile *tile = product->matmul.tile;
    define_operand_type(writer, product);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "MEMORY_BYTES", MEMORY_BYTES);
    int64_t runs = CEIL_DIV(product->matmul.depth, RUN);
    int64_t rounds = CEIL_DIV(runs * RUN * tile->height, ELEMENTS_AT_ONCE);
    define_number(writer, "RUNS", CEIL_DIV(runs, rounds));
    pass_index(writer, "pitch", pitch_of(product));
    launch_tiles(writer, sizes_of(product), tile->height, tile->width, GROUP_SIZE);
}

const struct kernel_template int8_skinny_template = {
    .name = "int8 skinny",
    .file = "nvidia/int8_skinny.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES, GROUP_SIZE},
    .operands = INT8_OPERANDS,
    .matches = matches,
    .deepest = DEEPEST_INT8,
    .tiling = &tiling,
    .on_tensor_cores = true,
    .has_pointwise_prologue = true,
    .arrange = arrange_int8_in_rows,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {dynamic_int8_problem, CLD_I8}},
};
