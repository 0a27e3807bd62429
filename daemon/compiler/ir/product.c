#include "daemon/compiler/ir/product.h"

int64_t batch_count(const struct node *x) {
    return shape_count_over(&x->shape, AXES(0, BATCH_AXES));
}

struct product_sizes sizes_of(const struct node *product) {
    return (struct product_sizes){batch_count(product), product->shape.dims[ROW_AXIS],
                                  product->shape.dims[COLUMN_AXIS], product->matmul.depth};
}

double flops_of(struct product_sizes sizes) {
    return 2.0 * (double)(sizes.batches * sizes.rows * sizes.columns) * (double)sizes.depth;
}

int64_t tiles_in(struct product_sizes sizes, int height, int width) {
    return sizes.batches * CEIL_DIV(sizes.rows, height) * CEIL_DIV(sizes.columns, width);
}

int rows_at_once(const struct node *product, int most) {
    int rows = 1;
    while (rows < most && rows < product->shape.dims[ROW_AXIS]) rows *= 2;
    return rows;
}

tensor resized_product(tensor product, int axis, int64_t size) {
    struct node draft = {.primitive = MATMUL,
                         product->type,
                         .shape = product->shape,
                         OPERANDS(product->operands[0], product->operands[1]),
                         .matmul = product->matmul};
    draft.shape.dims[axis] = size;
    return graph_add(product->graph, &draft);
}

tensor distinct_matrices(tensor x) {
    struct layout layout;
    tensor memory = memory_of(x, &layout);
    for (int i = 0; i < BATCH_AXES; i++)
        if (layout.strides[i] == 0) layout.shape.dims[i] = 1;
    return view(memory, layout);
}

tensor in_batches_of(tensor x, tensor operand) {
    struct shape shape = x->shape;
    for (int i = 0; i < BATCH_AXES; i++) shape.dims[i] = operand->shape.dims[i];
    return broadcast(x, shape);
}

tensor sum_of_parts(tensor parts) { return cast(reduce(ADD, widen(parts), AXIS(0)), parts->type); }
