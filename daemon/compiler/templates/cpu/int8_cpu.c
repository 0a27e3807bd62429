// Int8 products and convolutions on a CPU. Each lane of a vector sums a few neighbouring products
// at once: four of bytes with VNNI, and otherwise two of 16-bit integers.
#include "daemon/compiler/templates/cpu/matmul_cpu.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"

// The depth that a lane takes at once.
static int64_t step_of(const struct node *product) {
    return product->matmul.kernel->needs.features & FEATURE_VNNI ? 4 : 2;
}

// b as [columns / panel][depth / step][panel][step], padded with zeros.
static tensor in_panels(tensor b, int64_t panel, int64_t step) {
    int64_t depth = size_of(b, ROW_AXIS), columns = size_of(b, COLUMN_AXIS);
    const int64_t before[PRODUCT_RANK] = {0},
                  after[PRODUCT_RANK] = {[ROW_AXIS] = ROUND_UP(depth, step) - depth,
                                         [COLUMN_AXIS] = ROUND_UP(columns, panel) - columns};
    tensor x = pad(distinct_matrices(b), before, after, like(b, 0));
    x = split_axis(split_axis(x, COLUMN_AXIS, panel), ROW_AXIS, step);
    x = unary(COPY, permute(x, (int[]){0, 1, 2, 5, 3, 6, 4}));
    return in_batches_of(merge_axes(x, COLUMN_AXIS, rank_of(x)), b);
}

static void arrange(tensor product, const struct compile_options *options) {
    int64_t step = step_of(product);
    tensor a = product->operands[0];
    if (step == 2) a = in_batches_of(cast(distinct_matrices(a), CLD_I16), a);
    product->operands[0] = a;
    if (product->matmul.window) {
        align_channels(product, step);
        add_padding_pixel(product, size_of(product->operands[0], COLUMN_AXIS));
    } else {
        product->operands[0] = with_aligned_rows(a, step);
    }
    product->operands[1] =
        in_panels(product->operands[1], panel_width(product, options->target), step);
    product->matmul.depth = ROUND_UP(product->matmul.depth, step);
}

static void launch(struct writer *writer, const struct node *product) {
    define_number(writer, "STEP", step_of(product));
    launch_matmul_cpu(writer, product);
}

// The pass int8-products has made its left operand unsigned.
const struct kernel_template int8_vnni_template = {
    .name = "int8 vnni",
    .file = "cpu/int8_cpu.cl",
    .needs = {CPU_ONLY, FEATURE_VNNI},
    .operands = INT8_OPERANDS,
    .deepest = DEEPEST_INT8,
    .pairs_vectors = true,
    .arrange = arrange,
    .right_operand = RIGHT_IN_WORDS,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {int8_problem, CLD_I8},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_I8}},
};

const struct kernel_template int8_cpu_template = {
    .name = "int8 cpu",
    .file = "cpu/int8_cpu.cl",
    .needs = {CPU_ONLY},
    .operands = INT8_OPERANDS,
    .deepest = DEEPEST_INT8,
    .pairs_vectors = true,
    .arrange = arrange,
    .right_operand = RIGHT_IN_WORDS,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {int8_problem, CLD_I8},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_I8}},
};
