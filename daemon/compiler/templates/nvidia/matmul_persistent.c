// Large products and convolutions in 16 bits on Hopper, by work-groups that stay for many tiles.
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"

enum { STAGES, PIECE }; // A tile's parameters. The kernel explains them.
enum { DEEPEST = 1 << 15, LARGEST_GROUP = 512 };
enum {
    EPILOGUE_DEPTH = 512
}; // A tile's epilogue takes as long as the tensor cores for this depth.

extern const struct kernel_template matmul_wgmma_template;

// Several shapes, so that the last wave of tiles can fill the device.
static const struct tile tiles[] = {
    {128, 256, {[STAGES] = 4, [PIECE] = 64}}, {192, 192, {[STAGES] = 4, [PIECE] = 32}},
    {128, 192, {[STAGES] = 5, [PIECE] = 32}}, {192, 128, {[STAGES] = 5, [PIECE] = 32}},
    {128, 128, {[STAGES] = 6, [PIECE] = 64}}, {128, 64, {[STAGES] = 8, [PIECE] = 64}},
};
static const struct tile *const middling = &tiles[4], *const smallest = &tiles[5];

static bool fits(const struct tile *tile, const struct node *product, const struct target *target) {
    (void)target;
    struct product_sizes sizes = sizes_of(product);
    return sizes.rows >= tile->height && sizes.columns >= tile->width;
}

// Fetching a line of an operand costs as much as so many of a tile's sums.
static double estimate(const struct tile *tile, const struct node *product,
                       const struct target *target) {
    enum { LINE_COST = 48 };
    struct product_sizes sizes = sizes_of(product);
    int64_t area = (int64_t)tile->height * tile->width, lines = tile->height + tile->width;
    int64_t waves = CEIL_DIV(tiles_in(sizes, tile->height, tile->width), target->compute_units);
    return (double)waves *
           (double)((area + LINE_COST * lines) * sizes.depth + area * EPILOGUE_DEPTH);
}

static const struct tiling tiling = {tiles, LENGTH(tiles), fits, estimate};

// The copy engine takes one matrix whose lines lie apart, with coordinates of 32 bits.
static bool matches(tensor product, const struct compile_options *options) {
    struct layout a = layout_in_memory(product->operands[0]),
                  b = layout_in_memory(product->operands[1]);
    struct product_sizes sizes = sizes_of(product);
    bool has_lines = product->matmul.window
                         ? !is_filter_gradient(product)
                         : a.strides[COLUMN_AXIS] == 1 && a.strides[ROW_AXIS] > 0;
    return suits_tensor_cores(product, options) && sizes.batches == 1 && sizes.depth <= DEEPEST &&
           fits(smallest, product, options->target) &&
           MAX(sizes.rows, sizes.columns) < INT32_MAX / 2 && has_lines && b.strides[ROW_AXIS] > 0 &&
           b.strides[COLUMN_AXIS] > 0;
}

// A work-group is alone on its compute unit, so nothing hides its start or its epilogue. One
// warpgroup gathers windows too slowly to feed any but the large tiles.
static bool is_large_enough(const struct node *product, const struct target *target) {
    enum { DEEP_WINDOW = 1024, DEEP = 512, SHALLOW = 192 };
    struct product_sizes sizes = sizes_of(product);
    double units = target->compute_units;
    if (product->matmul.window)
        return sizes.depth >= DEEP_WINDOW && quickest_tile(&tiling, product, target) < middling;
    if (sizes.depth >= DEEP)
        return (double)tiles_in(sizes, smallest->height, smallest->width) >= 0.7 * units;
    return sizes.depth >= SHALLOW && fits(middling, product, target) &&
           (double)tiles_in(sizes, middling->height, middling->width) >= 4 * units;
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    orient_for_tensor_cores(product);
    tensor b = product->operands[1];
    product->operands[0] = in_aligned_rows(product, product->operands[0]);
    if (b->constant || product->matmul.window || !narrow_in_place(product, b, ROW_AXIS))
        product->operands[1] = in_aligned_rows(product, b);
}

// The warpgroups share a multiprocessor's registers, in units of 8 for each work-item.
static void share_registers(struct writer *writer, int consumers, int producer) {
    int pool = 512 / (consumers + 1) / 8 * 8 * (consumers + 1);
    define_number(writer, "PRODUCER_REGISTERS", producer);
    define_number(writer, "CONSUMER_REGISTERS", (pool - producer) / consumers / 8 * 8);
}

// A work-group takes as many tiles as it can without running long.
static void launch(struct writer *writer, const struct node *product) {
    enum { MAP_FLOATS = 32 };
    const struct tile *tile = product->matmul.tile;
    int64_t count = tiles_in(sizes_of(product), tile->height, tile->width);
    int64_t waves = CEIL_DIV(count, writer->planner->target->compute_units);
    int64_t wave = CEIL_DIV(count, waves);
    int64_t rounds = CEIL_DIV(waves, CEIL_DIV(DEEPEST, product->matmul.depth + EPILOGUE_DEPTH));
    writer->launch.groups = rounds * wave;
    writer->launch.group_size = 2 * (size_t)tile->height + 128;
    share_registers(writer, tile->height / 64, product->matmul.window ? 80 : 32);
    define_operand_type(writer, product);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "STAGES", tile->parameters[STAGES]);
    define_number(writer, "PIECE", tile->parameters[PIECE]);
    define_number(writer, "B_ACROSS",
                  layout_in_memory(product->operands[1]).strides[COLUMN_AXIS] != 1);
    pass_index(writer, "tiles", count);
    pass_index(writer, "wave", wave);
    pass_index(writer, "turns", CEIL_DIV(waves, rounds));
    pass_scratch(writer, "maps", writer->launch.groups * 2 * MAP_FLOATS);
}

const struct kernel_template matmul_persistent_template = {
    .name = "matmul persistent",
    .file = "nvidia/matmul_persistent.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_WGMMA, LARGEST_GROUP},
    .matches = matches,
    .is_large_enough = is_large_enough,
    .deepest = DEEPEST,
    .tiling = &tiling,
    .on_tensor_cores = true,
    .pairs_columns = true,
    .prologue_taker = &matmul_wgmma_template,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {broad_problem, CLD_F16},
              [FORM_CONVOLUTION] = {broad_convolution_problem, CLD_F16}},
};
