// The last resort for products and convolutions: a plain loop, on any device.
#include "daemon/compiler/templates/template.h"
#include "daemon/compiler/templates/test_problems.h"

static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    int64_t points = sizes.batches * sizes.rows * sizes.columns;
    define_number(writer, "DEPTHWISE", form_of(product) == FORM_DEPTHWISE);
    pass_index(writer, "points", points);
    writer->launch.slow_flops += 256 * flops_of(sizes);
    launch_items(writer, points);
}

const struct kernel_template matmul_plain_template = {
    .name = "matmul plain",
    .file = "common/matmul_plain.cl",
    .operands = ANY_OPERANDS,
    .deepest = 1 << 11,
    .scalar_epilogue = true,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {product_problem, CLD_F32},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F32},
              [FORM_DEPTHWISE] = {depthwise_problem, CLD_F32}},
};
