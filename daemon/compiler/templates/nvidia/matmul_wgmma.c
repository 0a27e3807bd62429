// Products and convolutions in 16 or 8 bits on tensor cores, by the warpgroup instruction wgmma.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/warpgroups.h"

enum { STAGES, OVERLAP }; // A tile's parameters. The kernel explains them.

// The widest tile fills a multiprocessor alone, so nothing hides its start and its epilogue unless
// the product is deep.
static const struct tile tiles[] = {
    {128, 256, {[STAGES] = 4, [OVERLAP] = 1}, .least_waves = 0.7, .least_depth = 2048},
    {128, 128, {[STAGES] = 3, [OVERLAP] = 0}, .least_waves = 0.7},
    {128, 64, {[STAGES] = 3, [OVERLAP] = 0}, .least_waves = 1.4},
    {64, 64, {[STAGES] = 4, [OVERLAP] = 1}, .least_waves = 0.9},
    {64, 32, {[STAGES] = 8, [OVERLAP] = 1}},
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
    return right_runs_in_depth(product) || tile->width >= 64;
}

static const struct tiling tiling = {
    tiles,
    LENGTH(tiles),
    fits,
    .gains_from_parts = left_runs_across, // Those are the very deep gradients of weights.
    .store_cost = 384,
    .trial_type = CLD_F16,
    .trial_transposes_right = true, // As packed weights lie.
};

static const struct tiling int8_tiling = {
    tiles,
    LENGTH(tiles),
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

// Tensor cores finish a shallow product before its parts could be added up.
static int64_t most_parts(const struct node *product) {
    enum { MOST_PARTS = 8, LEAST_DEPTH = 2048 };
    int64_t depth = product->matmul.depth;
    return depth < LEAST_DEPTH ? 1 : MIN(depth / LEAST_PART, MOST_PARTS);
}

static void launch(struct writer *writer, const struct node *product) {
    const struct tile *tile = product->matmul.tile;
    define_operand_type(writer, product);
    define_number(writer, "STAGES", tile->parameters[STAGES]);
    define_number(writer, "OVERLAP", tile->parameters[OVERLAP]);
    define_number(writer, "A_RUNS_IN_DEPTH", !left_runs_across(product));
    define_number(writer, "B_RUNS_IN_DEPTH", right_runs_in_depth(product));
    launch_warpgroups(writer, product, most_parts(product));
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
