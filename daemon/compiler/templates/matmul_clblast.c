#include "daemon/compiler/templates/matmul_clblast.h"

#include <math.h>

#include "daemon/compiler/templates/test_problems.h"

static bool matches(tensor product, const struct compile_options *options) {
    return clblast_takes(product->type) && options->matmul == CLD_MATMUL_CLBLAST;
}

// Whether BLAS can take the operand as lines that run `along` one axis.
static bool has_dense_lines(const struct layout *operand, int along, int across) {
    return operand->strides[along] == 1 && operand->strides[across] >= operand->shape.dims[along];
}

// Finds the one stride that steps through all of an operand's batches. False if there is none.
static bool find_batch_stride(const struct layout *operand, int64_t *stride) {
    struct layout batches = *operand;
    batches.shape.rank = BATCH_AXES;
    batches = layout_simplify(&batches);
    *stride = batches.strides[0];
    return batches.shape.rank <= 1 && *stride >= 0;
}

static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    for (int i = 0; i < 2; i++) {
        struct layout layout = layout_in_memory(product->operands[i]);
        bool has_lines = has_dense_lines(&layout, COLUMN_AXIS, ROW_AXIS) ||
                         has_dense_lines(&layout, ROW_AXIS, COLUMN_AXIS);
        if (!has_lines || !find_batch_stride(&layout, &(int64_t){0}))
            product->operands[i] = unary(COPY, product->operands[i]);
    }
}

// A block's multiplications, or as many as take the time of passing over its largest matrix.
static double block_work(struct product_sizes block, int tile) {
    enum { MULTIPLICATIONS_PER_ELEMENT = 32 };
    block = (struct product_sizes){1, ROUND_UP(block.rows, tile), ROUND_UP(block.columns, tile),
                                   ROUND_UP(block.depth, tile)};
    double m = (double)block.rows, n = (double)block.columns, k = (double)block.depth;
    return fmax(m * n * k, MULTIPLICATIONS_PER_ELEMENT * fmax(m * n, fmax(m, n) * k));
}

struct product_sizes library_block(struct product_sizes sizes, int tile,
                                   const struct target *target) {
    double work_per_unit = is_cpu(target) ? 0x1p26 : 0x1p27;
    struct product_sizes block = {1, sizes.rows, sizes.columns, sizes.depth};
    while (block_work(block, tile) > work_per_unit * target->compute_units) {
        int64_t *longest = block.rows >= block.columns ? &block.rows : &block.columns;
        if (block.depth >= *longest) longest = &block.depth;
        *longest = ROUND_UP(CEIL_DIV(*longest, 2), LIBRARY_TILE);
    }
    return block;
}

static void pass_matrices(struct writer *writer, const char *name, tensor x,
                          struct library_operand *operand) {
    struct layout layout;
    const struct node *memory = memory_of(x, &layout);
    pass_buffer(writer, name, memory, layout.offset);
    int64_t batch_stride;
    find_batch_stride(&layout, &batch_stride);
    operand->batch_stride = batch_stride;
    operand->transposed = !has_dense_lines(&layout, COLUMN_AXIS, ROW_AXIS);
    operand->line_stride = layout.strides[operand->transposed ? COLUMN_AXIS : ROW_AXIS];
}

static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    struct product_sizes block = library_block(sizes, LIBRARY_TILE, writer->planner->target);
    struct library_product *call =
        ARENA_NEW(&writer->planner->plan->arena, struct library_product, 1);
    *call = (struct library_product){product->type, sizes.rows,    sizes.columns, sizes.depth,
                                     block.rows,    block.columns, block.depth};
    pass_matrices(writer, "a", product->operands[0], &call->a);
    pass_matrices(writer, "b", product->operands[1], &call->b);
    pass_result(writer, 0);
    writer->launch.library = call;
    writer->launch.groups =
        tiles_in(sizes, (int)block.rows, (int)block.columns) * CEIL_DIV(sizes.depth, block.depth);
}

const struct kernel_template matmul_clblast_template = {
    .name = "matmul clblast",
    .matches = matches,
    .deepest = 1 << 15,
    .arrange = arrange,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {product_problem, CLD_F32}},
};
