// Small, dynamically quantised products on Hopper. They take about as long as a launch does, so
// this template spares them another: it quantises its left operand itself, as a prologue.
#include <math.h>

#include "daemon/compiler/templates/dynamic_quantization.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/tiling.h"

enum { STEP = 128, WARPS = 16, GROUP_SIZE = 32 * WARPS + 128, MOST_BYTES = 193 << 10 };

static const struct tile tiles[] = {{16, 64}, {32, 96}, {64, 128}, {64, 192}};

// The columns that one warpgroup multiplies.
static int share_of(const struct tile *tile) {
    return tile->width > 96 ? tile->width / 2 : tile->width;
}

// Local memory holds the operands, and afterwards the sums.
static int64_t memory_bytes(const struct tile *tile, const struct node *product) {
    return MAX(ROUND_UP(product->matmul.depth, STEP) * (tile->height + tile->width),
               (int64_t)sizeof(int32_t) * tile->height * (tile->width + 8));
}

// About how many clock cycles the busiest compute unit takes. Most go to loading the operands, as
// fast as one unit can, or as fast as the L2 cache serves them all.
static double cycles_with(const struct tile *tile, const struct node *product,
                          const struct target *target) {
    enum { LATENCY = 2500, UNIT_BYTES = 60, SHARED_BYTES = 28 };
    if (memory_bytes(tile, product) > MOST_BYTES) return INFINITY;
    double groups = (double)tiles_in(sizes_of(product), tile->height, tile->width);
    double waves = groups / target->compute_units, depth = (double)product->matmul.depth;
    double bytes = (2 * tile->height + tile->width) * depth;
    double loading = bytes * fmax(ceil(waves) / UNIT_BYTES, waves / SHARED_BYTES);
    double multiplying = depth / STEP * (64 + share_of(tile)) * tile->width / share_of(tile);
    return loading + ceil(waves) * (LATENCY + multiplying + 0.1 * tile->height * tile->width);
}

static const struct tiling tiling = {tiles, LENGTH(tiles), .estimate = cycles_with};

static bool matches(tensor product, const struct compile_options *options) {
    enum { MOST_CYCLES = 16000 };
    return is_dynamically_quantized(product) &&
           least_estimate(&tiling, product, options->target) <= MOST_CYCLES;
}

static void launch(struct writer *writer, const struct node *product) {
    enum { LOADS_AT_ONCE = 12 }; // Of a work-item.
    const struct tile *tile = product->matmul.tile;
    int64_t steps = CEIL_DIV(product->matmul.depth, STEP);
    int64_t rounds = CEIL_DIV(steps * tile->height / WARPS, LOADS_AT_ONCE);
    define_operand_type(writer, product);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "WARPS", WARPS);
    define_number(writer, "SHARE", share_of(tile));
    define_number(writer, "STEPS", steps);
    define_number(writer, "RUNS", CEIL_DIV(steps, rounds));
    define_number(writer, "MEMORY_BYTES", memory_bytes(tile, product));
    launch_tiles(writer, sizes_of(product), tile->height, tile->width, GROUP_SIZE);
}

const struct kernel_template int8_dynamic_template = {
    .name = "int8 dynamic",
    .file = "nvidia/int8_dynamic.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_WGMMA, GROUP_SIZE},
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
