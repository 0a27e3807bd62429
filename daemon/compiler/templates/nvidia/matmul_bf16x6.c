// Products and convolutions in f32 on tensor cores, with f32's accuracy, by six products of bf16.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/warpgroups.h"

enum { RUN = 4 }; // The elements of the left operand that a work-item copies at once.
enum { STAGES };  // A tile's parameter. The kernel explains it.

// Three work-groups of the middle tile share a multiprocessor, and hide each other's starts and
// epilogues. The largest tile is alone there, and wins only over many waves of a deep product.
static const struct tile tiles[] = {
    {128, 128, {[STAGES] = 5}, .least_waves = 3, .least_depth = 512},
    {64, 64, {[STAGES] = 3}, .least_waves = 0.15},
    {64, 32, {[STAGES] = 5}},
};

// The kernel adds up parts of the depth by itself, with no further launch.
static bool gains_from_parts(const struct node *product) {
    (void)product;
    return false;
}

static const struct tiling tiling = {tiles, LENGTH(tiles), .gains_from_parts = gains_from_parts,
                                     .store_cost = 64};

// Neither a shallow product nor a few columns could repay the splitting.
static bool matches(tensor product, const struct compile_options *options) {
    enum { LEAST_DEPTH = 16, LEAST_COLUMNS = 8 };
    return product->type == CLD_F32 && !suits_tensor_cores(product, options) &&
           !is_filter_gradient(product) && product->matmul.depth >= LEAST_DEPTH &&
           size_of(product, COLUMN_AXIS) >= LEAST_COLUMNS;
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    if (product->matmul.window) align_channels(product, RUN);
    else product->operands[0] = with_aligned_channels(product->operands[0], RUN);
    product->operands[1] = packed_as_triples(product->operands[1]);
}

static void launch(struct writer *writer, const struct node *product) {
    enum { MOST_PARTS = 8, LEAST_SPAN = 256 };
    define(writer, "OPERAND", "\"bf16\"");
    define_number(writer, "STAGES", product->matmul.tile->parameters[STAGES]);
    int64_t parts =
        part_count(product, product->matmul.tile, writer->planner->target->compute_units,
                   MIN(product->matmul.depth / LEAST_SPAN, MOST_PARTS));
    launch_warpgroups(writer, product, 1, parts);
}

const struct kernel_template matmul_bf16x6_template = {
    .name = "matmul bf16x6",
    .file = "nvidia/matmul_bf16x6.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES | FEATURE_WGMMA},
    .matches = matches,
    .deepest = 1 << 14,
    .tiling = &tiling,
    .pairs_columns = true,
    .arrange = arrange,
    .right_operand = RIGHT_IN_TRIPLES,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {transposed_problem, CLD_F32},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F32}},
};
