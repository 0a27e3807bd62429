// Matrix-vector products, and products of a few rows, on any GPU.
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"

enum { GROUP_SIZE = 256, ROWS_AT_ONCE = 8 };
enum { RUN = 4 }; // The elements that a work-item reads at once, if they are aligned.

// The sums of several rows would not fit local memory in a wider type.
static bool takes_rows_at_once(const struct node *product) {
    return type_size(product->type) <= sizeof(float);
}

// Tensor cores are the faster from two rows on. Beyond four rows, the depth must pay for adding up
// the work-items' sums.
static bool matches(tensor product, const struct compile_options *options) {
    enum { DEEP = 512 };
    int64_t rows = size_of(product, ROW_AXIS);
    if (suits_tensor_cores(product, options)) return rows == 1;
    return rows <= 4 || (rows <= 2 * ROWS_AT_ONCE && product->matmul.depth >= DEEP &&
                         takes_rows_at_once(product));
}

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
    int rows = takes_rows_at_once(product) ? rows_at_once(product, ROWS_AT_ONCE) : 1;
    int run = aligned ? RUN : 1,
        columns = in_depth && rows == 1 && !writer->group->pairing ? 8 : 16;
    define_number(writer, "ROWS", rows);
    define_number(writer, "EACH", !in_depth ? run : rows == 1 ? 1 : 4);
    define_number(writer, "UNROLLED", in_depth && rows > 1 ? 2 : 6);
    define_number(writer, "B_RUNS_IN_DEPTH", in_depth);
    define_number(writer, "RUN", run);
    define_number(writer, "COLUMNS", columns);
    define_number(writer, "ITEMS", GROUP_SIZE);
    launch_tiles(writer, sizes_of(product), rows, columns, GROUP_SIZE);
}

const struct kernel_template matmul_vector_template = {
    .name = "matmul vector",
    .file = "gpu/matmul_vector.cl",
    .needs = {GPU_ONLY, .group_size = GROUP_SIZE},
    .matches = matches,
    .deepest = 1 << 17,
    .scalar_epilogue = true,
    .pairs_columns = true,
    .prologue_weights = 1 << 17,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {one_row_problem, CLD_F32}},
};
