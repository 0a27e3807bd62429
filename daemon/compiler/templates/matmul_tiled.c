// Products and convolutions on any GPU, by tiles that pass through local memory.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"

enum { RUN = 4 };    // The elements that a work-item fetches at once.
enum { EACH, STEP }; // A tile's parameters. The kernel explains them.

static const struct tile tiles[] = {
    {128, 128, {[EACH] = 8, [STEP] = 8}, .least_waves = 1},
    {128, 64, {[EACH] = 8, [STEP] = 16}, .least_waves = 2},
    {64, 64, {[EACH] = 4, [STEP] = 16}},
    {32, 32, {[EACH] = 4, [STEP] = 8}},
};

// The larger tiles need up to 256 work-items, and with wide elements would overflow local memory.
static bool fits(const struct tile *tile, const struct node *product, const struct target *target) {
    return tile->height == 32 || (target->max_group_size >= 256 && type_size(product->type) <= 4);
}

static const struct tiling tiling = {
    tiles, LENGTH(tiles), fits, .store_cost = 32, .rivals_clblast = true,
};

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    if (product->matmul.window) align_channels(product, RUN);
}

// Tells the kernel whether an operand's memory runs in depth, and whether it suits vectors.
static void define_direction(struct writer *writer, char name, tensor operand, int depth_axis) {
    bool in_depth = layout_in_memory(operand).strides[depth_axis] == 1;
    int along = in_depth ? depth_axis : ROW_AXIS + COLUMN_AXIS - depth_axis;
    define_number(writer, format(writer, "%c_RUNS_IN_DEPTH", name), in_depth);
    define_number(writer, format(writer, "%c_ALIGNED", name), is_aligned(operand, along, RUN));
}

static void launch(struct writer *writer, const struct node *product) {
    const struct tile *tile = product->matmul.tile;
    struct product_sizes sizes = sizes_of(product);
    int each = tile->parameters[EACH];
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "EACH", each);
    define_number(writer, "STEP", tile->parameters[STEP]);
    if (is_filter_gradient(product)) {
        define_number(writer, "A_RUNS_IN_DEPTH", false);
        define_number(writer, "A_ALIGNED", true);
    } else {
        define_direction(writer, 'A', product->operands[0], COLUMN_AXIS);
    }
    define_direction(writer, 'B', product->operands[1], ROW_AXIS);
    launch_tiles(writer, sizes, tile->height, tile->width,
                 (size_t)tile->height * tile->width / each / each);
    // A tile takes as long however empty it is, and longer if it gathers windows.
    double whole = 2.0 * (double)(writer->launch.groups * tile->height * tile->width * sizes.depth);
    writer->launch.slow_flops += whole * (product->matmul.window ? 2 : 1) - flops_of(sizes);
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
