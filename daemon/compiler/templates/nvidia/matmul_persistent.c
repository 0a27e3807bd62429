// Large products in 16 bits on Hopper, by work-groups that stay for many tiles.
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"

enum { HEIGHT = 128, WIDTH = 256, GROUP_SIZE = 384, DEEPEST = 1 << 15 };

// Making its tensor maps and filling its stages pays only over many deep tiles.
static bool is_large_enough(struct product_sizes sizes, const struct target *target) {
    enum { LEAST_DEPTH = 2048, LEAST_SIDE = 512 };
    return sizes.depth >= LEAST_DEPTH && MIN(sizes.rows, sizes.columns) >= LEAST_SIDE &&
           2 * tiles_in(sizes, HEIGHT, WIDTH) >= 3 * (int64_t)target->compute_units;
}

// The copy engine takes one matrix whose lines lie apart, with coordinates of 32 bits.
static bool matches(tensor product, const struct compile_options *options) {
    struct layout a = layout_in_memory(product->operands[0]),
                  b = layout_in_memory(product->operands[1]);
    struct product_sizes sizes = sizes_of(product);
    return suits_tensor_cores(product, options) && sizes.batches == 1 &&
           MAX(sizes.rows, sizes.columns) < INT32_MAX / 2 && a.strides[COLUMN_AXIS] == 1 &&
           a.strides[ROW_AXIS] > 0 && b.strides[ROW_AXIS] > 0 && b.strides[COLUMN_AXIS] > 0;
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    orient_for_tensor_cores(product);
    tensor b = product->operands[1];
    product->operands[0] = in_aligned_rows(product, product->operands[0]);
    if (b->constant || !narrow_in_place(product, b, ROW_AXIS))
        product->operands[1] = in_aligned_rows(product, b);
}

// A work-group takes as many tiles as it can without running long.
static void launch(struct writer *writer, const struct node *product) {
    enum { MAP_FLOATS = 32, EPILOGUE_DEPTH = 256 };
    int64_t tiles = tiles_in(sizes_of(product), HEIGHT, WIDTH);
    int64_t wave = MIN(writer->planner->target->compute_units, tiles),
            waves = CEIL_DIV(tiles, wave);
    int64_t rounds = CEIL_DIV(waves, CEIL_DIV(DEEPEST, product->matmul.depth + EPILOGUE_DEPTH));
    writer->launch.groups = rounds * wave;
    writer->launch.group_size = GROUP_SIZE;
    define_operand_type(writer, product);
    define_number(writer, "HEIGHT", HEIGHT);
    define_number(writer, "WIDTH", WIDTH);
    define_number(writer, "B_ACROSS",
                  layout_in_memory(product->operands[1]).strides[COLUMN_AXIS] != 1);
    pass_index(writer, "tiles", tiles);
    pass_index(writer, "wave", wave);
    pass_index(writer, "turns", CEIL_DIV(waves, rounds));
    pass_scratch(writer, "maps", writer->launch.groups * 2 * MAP_FLOATS);
}

const struct kernel_template matmul_persistent_template = {
    .name = "matmul persistent",
    .file = "nvidia/matmul_persistent.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_WGMMA, GROUP_SIZE},
    .matches = matches,
    .is_large_enough = is_large_enough,
    .deepest = DEEPEST,
    .on_tensor_cores = true,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {transposed_problem, CLD_F16}},
};
