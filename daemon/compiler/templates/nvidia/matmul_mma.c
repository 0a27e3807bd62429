// Products and convolutions in 16 or 8 bits on tensor cores, by mma.sync.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"

enum { TILE_SIDE = 128, GROUP_SIZE = 128 };

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    orient_for_tensor_cores(product);
    for (int i = 0; i < 2; i++)
        product->operands[i] = in_aligned_rows(product, product->operands[i]);
}

static void launch(struct writer *writer, const struct node *product) {
    define_operand_type(writer, product);
    launch_tiles(writer, sizes_of(product), TILE_SIDE, TILE_SIDE, GROUP_SIZE);
}

const struct kernel_template matmul_mma_template = {
    .name = "matmul mma",
    .file = "nvidia/matmul_mma.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES},
    .matches = suits_tensor_cores,
    .deepest = 1 << 15,
    .on_tensor_cores = true,
    .pairs_columns = true,
    .arrange = arrange,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {transposed_problem, CLD_F16},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F16}},
};

const struct kernel_template int8_mma_template = {
    .name = "int8 mma",
    .file = "nvidia/matmul_mma.cl",
    .needs = {GPU_ONLY, TENSOR_CORE_FEATURES},
    .operands = INT8_OPERANDS,
    .deepest = DEEPEST_INT8,
    .on_tensor_cores = true,
    .arrange = arrange_int8_in_rows,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {int8_problem, CLD_I8},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_I8}},
};
