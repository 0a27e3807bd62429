// Products and convolutions in 16 or 8 bits on tensor cores, by the warpgroup instruction wgmma.
#include <math.h>

#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/warpgroups.h"

enum { STAGES, OVERLAP, SLICES }; // A tile's parameters. The kernel explains them.
enum { PLAIN_TILES = 6, STEP = 64 };

extern const struct kernel_template matmul_sliced_template;

// The widest tile fills a multiprocessor alone, so nothing hides its start and its epilogue unless
// the product is deep.
static const struct tile tiles[] = {
    {128,
     256,
     {[STAGES] = 4, [OVERLAP] = 1, [SLICES] = 1},
     .least_waves = 0.7,
     .least_depth = 2048},
    {128, 128, {[STAGES] = 3, [OVERLAP] = 0, [SLICES] = 1}, .least_waves = 0.7},
    {128, 64, {[STAGES] = 3, [OVERLAP] = 0, [SLICES] = 1}, .least_waves = 1.4},
    {64, 64, {[STAGES] = 4, [OVERLAP] = 1, [SLICES] = 1}, .least_waves = 0.9},
    {64, 32, {[STAGES] = 4, [OVERLAP] = 1, [SLICES] = 1}, .least_waves = 2},
    {64, 32, {[STAGES] = 8, [OVERLAP] = 1, [SLICES] = 1}},
    // These fill a multiprocessor alone too, and serve deep products that take only one wave.
    {64, 128, {[STAGES] = 4, [OVERLAP] = 1, [SLICES] = 2}},
    {64, 96, {[STAGES] = 5, [OVERLAP] = 1, [SLICES] = 2}},
    {64, 64, {[STAGES] = 6, [OVERLAP] = 1, [SLICES] = 2}},
};

// Whether the left operand's memory runs along its rows, and so across the depth.
static bool left_runs_across(const struct node *product) {
    if (product->matmul.window) return is_filter_gradient(product);
    return !is_int8_product(product) &&
           is_aligned(product->operands[0], ROW_AXIS, ELEMENTS_PER_COPY);
}

// The right operand is [columns, depth] here.
static bool right_runs_in_depth(const struct node *product) {
    return layout_in_memory(product->operands[1]).strides[COLUMN_AXIS] == 1;
}

// A right operand that runs across the depth is read in blocks of 64 columns.
static bool fits(const struct tile *tile, const struct node *product, const struct target *target) {
    (void)target;
    return right_runs_in_depth(product) || tile->width % 64 == 0;
}

// Tensor cores finish a shallow product before its parts could be added up.
static int64_t most_parts(const struct node *product) {
    enum { MOST_PARTS = 8, LEAST_DEPTH = 2048 };
    int64_t depth = product->matmul.depth;
    return depth < LEAST_DEPTH ? 1 : MIN(depth / LEAST_PART, MOST_PARTS);
}

// The microseconds of a product whose tiles are 64 high and take one wave, as fitted on an H200.
// Without slices a step waits for its own instructions, and with them for its bytes.
static double time_of_wave(const struct node *product, const struct tile *tile, int64_t parts,
                           int units) {
    if (parts * tiles_in(sizes_of(product), tile->height, tile->width) > units) return INFINITY;
    double width = tile->width, step = tile->parameters[SLICES] > 1 ? 0.12 + width / 900 : 0.2;
    double join = parts > 1 ? 1.3 + (double)parts * width / 210 : 0;
    if (product->matmul.window) step *= 1.25;
    int64_t steps = CEIL_DIV(product->matmul.depth, parts * STEP);
    return width / 64 + (double)steps * step + join;
}

// Whether the tile is small and the product deep, so that time_of_wave is a fair estimate.
static bool is_estimated(const struct node *product, const struct tile *tile) {
    enum { SHALLOWEST = 640 };
    return tile->height == 64 && product->matmul.depth >= SHALLOWEST && !is_int8_product(product) &&
           !left_runs_across(product);
}

static int64_t parts_for(const struct node *product, const struct tile *tile, int units) {
    enum { MOST_PARTS = 16 };
    if (!is_estimated(product, tile)) return part_count(product, tile, units, most_parts(product));
    int64_t best = 1;
    for (int64_t parts = 2; can_join_parts(product) && parts <= MOST_PARTS; parts++)
        if (time_of_wave(product, tile, parts, units) < time_of_wave(product, tile, best, units))
            best = parts;
    return best;
}

static const struct tile *refine(const struct tile *usual, const struct node *product,
                                 const struct target *target) {
    if (!is_estimated(product, usual)) return usual;
    int units = target->compute_units;
    const struct tile *best = usual;
    double least = time_of_wave(product, usual, parts_for(product, usual, units), units);
    for (const struct tile *tile = tiles + PLAIN_TILES; tile < tiles + LENGTH(tiles); tile++) {
        double time = time_of_wave(product, tile, parts_for(product, tile, units), units);
        if (time < least && fits(tile, product, target)) best = tile, least = time;
    }
    return best;
}

static const struct tiling tiling = {
    tiles,
    LENGTH(tiles),
    fits,
    .refine = refine,
    .gains_from_parts = left_runs_across, // Those are the very deep gradients of weights.
    .store_cost = 384,
    .trial_type = CLD_F16,
    .trial_transposes_right = true, // As packed weights lie.
};

static const struct tiling int8_tiling = {
    tiles,
    PLAIN_TILES,
    fits,
    .gains_from_parts = left_runs_across,
    .store_cost = 768,
    .trial_type = CLD_I8,
    .trial_transposes_right = true,
};

// wgmma can read a matrix across the depth as well, which spares a job the packing.
static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    orient_for_tensor_cores(product);
    for (int i = 0; i < 2; i++) {
        tensor x = product->operands[i];
        bool is_image = i == 0 && product->matmul.window;
        if (x->constant || is_image || !narrow_in_place(product, x, ROW_AXIS))
            product->operands[i] = in_aligned_rows(product, x);
    }
}

// With a prologue each step waits for memory. That costs less than storing the rows only if the
// steps are few, or many work-groups wait side by side.
static bool suits_prologue(const struct node *product, const struct group *producer,
                           const struct target *target) {
    enum { SHALLOW = 256, ROWS_PER_UNIT = 90 };
    const struct tile *tile = product->matmul.tile;
    struct product_sizes sizes = sizes_of(product);
    int64_t slices = tile->parameters[SLICES];
    return !left_runs_across(product) && repays_repeating(producer, product, tile->width) &&
           (sizes.depth <= SHALLOW * slices ||
            sizes.rows * slices >= (int64_t)ROWS_PER_UNIT * target->compute_units);
}

static void launch(struct writer *writer, const struct node *product) {
    const struct tile *tile = product->matmul.tile;
    define_operand_type(writer, product);
    define_number(writer, "STAGES", tile->parameters[STAGES]);
    define_number(writer, "OVERLAP", tile->parameters[OVERLAP]);
    define_number(writer, "A_RUNS_IN_DEPTH", !left_runs_across(product));
    define_number(writer, "B_RUNS_IN_DEPTH", right_runs_in_depth(product));
    launch_warpgroups(writer, product, tile->parameters[SLICES],
                      parts_for(product, tile, writer->planner->target->compute_units));
}

const struct kernel_template matmul_wgmma_template = {
    .name = "matmul wgmma",
    .file = "nvidia/matmul_wgmma.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_WGMMA},
    .matches = suits_tensor_cores,
    .deepest = 1 << 15,
    .filter_gradient_channels = ELEMENTS_PER_COPY,
    .tiling = &tiling,
    .on_tensor_cores = true,
    .pairs_columns = true,
    .has_pointwise_prologue = true,
    .suits_prologue = suits_prologue,
    .prologue_taker = &matmul_sliced_template,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {transposed_problem, CLD_F16},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F16}},
};

const struct kernel_template int8_wgmma_template = {
    .name = "int8 wgmma",
    .file = "nvidia/matmul_wgmma.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_WGMMA},
    .operands = INT8_OPERANDS,
    .deepest = DEEPEST_INT8,
    .tiling = &int8_tiling,
    .on_tensor_cores = true,
    .arrange = arrange_int8_in_rows,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {int8_problem, CLD_I8},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_I8}},
};
