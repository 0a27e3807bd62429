// Int8 products and convolutions on any GPU, by dot products of four bytes.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"

enum { EACH }; // A tile's parameter: the rows of a work-item, which has four columns.

static const struct tile tiles[] = {
    {128, 64, {[EACH] = 8}, .least_waves = 2},
    {64, 64, {[EACH] = 4}, .least_waves = 1},
    {32, 32, {[EACH] = 4}},
};

static size_t group_size_of(const struct tile *tile) {
    return (size_t)tile->height / tile->parameters[EACH] * tile->width / 4;
}

static bool fits(const struct tile *tile, const struct node *product, const struct target *target) {
    (void)product;
    return group_size_of(tile) <= (size_t)target->max_group_size;
}

static const struct tiling tiling = {
    tiles,
    LENGTH(tiles),
    fits,
    .store_cost = 128,
    .trial_type = CLD_I8,
    .trial_transposes_right = true,
};

static void launch(struct writer *writer, const struct node *product) {
    const struct tile *tile = product->matmul.tile;
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "EACH", tile->parameters[EACH]);
    define_number(writer, "DP4A", has_features(writer->planner->target, FEATURE_DP4A));
    launch_tiles(writer, sizes_of(product), tile->height, tile->width, group_size_of(tile));
}

const struct kernel_template int8_tiled_template = {
    .name = "int8 tiled",
    .file = "gpu/int8_tiled.cl",
    .needs = {GPU_ONLY, .group_size = 64},
    .operands = INT8_OPERANDS,
    .deepest = DEEPEST_INT8,
    .tiling = &tiling,
    .arrange = arrange_int8_in_rows,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {int8_problem, CLD_I8},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_I8}},
};
