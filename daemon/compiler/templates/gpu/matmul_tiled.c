// Products and convolutions on any GPU, by tiles that pass through local memory. One template takes
// operands of any type and strides, and the other packs them as rows of 16 bits.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"

enum { DOWN, ACROSS, STEP }; // A tile's parameters, in order. The kernel explains them.

static int group_size_of(const struct tile *tile) {
    return tile->height / tile->parameters[DOWN] * tile->width / tile->parameters[ACROSS];
}

// The larger tiles need up to 256 work-items, and with wide elements would overflow local memory.
static bool fits(const struct tile *tile, const struct node *product, const struct target *target) {
    return tile->height == 32 ||
           (target->max_group_size >= 256 && type_size(product->type) <= 4 &&
            has_registers_for(target, tile->parameters[DOWN] * tile->parameters[ACROSS]));
}

static void launch_tiled(struct writer *writer, const struct node *product, int run) {
    const struct tile *tile = product->matmul.tile;
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "DOWN", tile->parameters[DOWN]);
    define_number(writer, "ACROSS", tile->parameters[ACROSS]);
    define_number(writer, "STEP", tile->parameters[STEP]);
    define_number(writer, "RUN", run);
    define_number(writer, "IN_16_BITS", product->matmul.kernel->narrows);
    // The compiler for these GPUs would rather spill than give up subgroups of 32.
    bool asks_for_16 = has_features(writer->planner->target, FEATURE_XMX_16);
    define(writer, "KERNEL_ATTRIBUTES",
           asks_for_16 ? "__attribute__((intel_reqd_sub_group_size(16)))" : "");
    launch_tiles(writer, sizes_of(product), tile->height, tile->width, group_size_of(tile));
    charge_whole_tiles(writer, product);
}

// Operands as they are

enum { RUN = 4 }; // The elements that a work-item fetches at once.

static const struct tile tiles[] = {
    {128, 128, {8, 8, 8}, .least_waves = 3},
    {128, 64, {8, 8, 16}, .least_waves = 2},
    {64, 64, {8, 4, 16}, .least_waves = 2},
    {64, 64, {4, 4, 16}, .least_waves = 1},
    {32, 32, {4, 4, 16}},
};

static const struct tiling tiling = {
    tiles, LENGTH(tiles), fits, .store_cost = 32, .rivals_clblast = true,
};

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    if (product->matmul.window) align_channels(product, RUN);
}

static void define_direction(struct writer *writer, char name, bool in_depth, bool aligned) {
    define_number(writer, format(writer, "%c_RUNS_IN_DEPTH", name), in_depth);
    define_number(writer, format(writer, "%c_ALIGNED", name), aligned);
}

// Tells the kernel whether an operand's memory runs in depth, and whether it suits vectors.
static void describe_operand(struct writer *writer, char name, tensor operand, int depth_axis) {
    bool in_depth = layout_in_memory(operand).strides[depth_axis] == 1;
    int along = in_depth ? depth_axis : ROW_AXIS + COLUMN_AXIS - depth_axis;
    define_direction(writer, name, in_depth, is_aligned(operand, along, RUN));
}

static void launch(struct writer *writer, const struct node *product) {
    if (is_filter_gradient(product)) define_direction(writer, 'A', false, true);
    else describe_operand(writer, 'A', product->operands[0], COLUMN_AXIS);
    describe_operand(writer, 'B', product->operands[1], ROW_AXIS);
    launch_tiled(writer, product, RUN);
}

const struct kernel_template matmul_tiled_template = {
    .name = "matmul tiled",
    .file = "gpu/matmul_tiled.cl",
    .needs = {GPU_ONLY, .group_size = 64},
    .deepest = 1 << 14,
    .filter_gradient_channels = RUN,
    .tiling = &tiling,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {product_problem, CLD_F32},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F32}},
};

// Operands in 16 bits

// The registers that fetch a step of f32 hold a step twice as deep.
static const struct tile tiles_in_16_bits[] = {
    {128, 128, {8, 8, 16}, .least_waves = 3},
    {128, 64, {8, 8, 16}, .least_waves = 2},
    {64, 64, {8, 4, 16}, .least_waves = 2},
    {64, 64, {4, 4, 32}, .least_waves = 1},
    {32, 32, {4, 4, 32}},
};

extern const struct kernel_template matmul_cooperative_template;

static const struct tiling tiling_in_16_bits = {
    tiles_in_16_bits,
    LENGTH(tiles_in_16_bits),
    fits,
    .store_cost = 32,
    .trial_type = CLD_F16,
    .trial_transposes_right = true,
    .challenger = &matmul_cooperative_template,
};

static bool matches_16_bits(tensor product, const struct compile_options *options) {
    return suits_16_bits(product, options) && !is_filter_gradient(product);
}

static void launch_in_16_bits(struct writer *writer, const struct node *product) {
    define_direction(writer, 'A', true, true);
    define_direction(writer, 'B', true, true);
    launch_tiled(writer, product, ELEMENTS_PER_COPY);
}

const struct kernel_template matmul_tiled_16_template = {
    .name = "matmul tiled 16",
    .file = "gpu/matmul_tiled.cl",
    .needs = {GPU_ONLY, .group_size = 256}, // For packing.
    .matches = matches_16_bits,
    .deepest = 1 << 14,
    .tiling = &tiling_in_16_bits,
    .narrows = true,
    .arrange = arrange_in_aligned_rows,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch_in_16_bits,
    .tests = {[FORM_PRODUCT] = {transposed_problem, CLD_F16},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F16}},
};
