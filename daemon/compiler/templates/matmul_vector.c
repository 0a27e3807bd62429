// Matrix-vector products, and products of a few rows, on any GPU.
#include "daemon/compiler/templates/few_rows.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"

enum { RUN = 4 }; // The elements that a work-item reads at once, if they are aligned.

// Weights are packed as for products of many rows, so a prompt and the tokens after it share one
// copy.
static void arrange(tensor product, const struct compile_options *options) {
    tensor b = product->operands[1];
    if (b->constant && suits_16_bits(product, options))
        product->operands[1] = transpose(in_aligned_rows(product, transpose(b)));
}

static void launch(struct writer *writer, const struct node *product) {
    tensor a = product->operands[0], b = product->operands[1];
    bool in_depth = layout_in_memory(b).strides[ROW_AXIS] == 1;
    bool aligned = in_depth ? is_aligned(a, COLUMN_AXIS, RUN) && is_aligned(b, ROW_AXIS, RUN)
                            : is_aligned(b, COLUMN_AXIS, RUN);
    int columns = in_depth ? 8 : 16;
    define_number(writer, "B_RUNS_IN_DEPTH", in_depth);
    define_number(writer, "RUN", aligned ? RUN : 1);
    define_number(writer, "COLUMNS", columns);
    define_number(writer, "ITEMS", FEW_ROWS_GROUP_SIZE);
    launch_tiles(writer, sizes_of(product), 1, columns, FEW_ROWS_GROUP_SIZE);
}

const struct kernel_template matmul_vector_template = {
    .name = "matmul vector",
    .file = "gpu/matmul_vector.cl",
    .needs = {GPU_ONLY, .group_size = FEW_ROWS_GROUP_SIZE},
    .matches = has_few_rows,
    .deepest = 1 << 17,
    .scalar_epilogue = true,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {one_row_problem, CLD_F32}},
};
