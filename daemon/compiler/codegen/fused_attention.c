// Launches for fused attention, which is a product whose left operand is made on the way.
#include "daemon/compiler/codegen/product.h"

// Returns the width of a head in the kernel.
static int pass_attention(struct writer *writer, struct product_sizes sizes) {
    const struct node *product = writer->group->product;
    int64_t features = product->operands[0]->shape.dims[COLUMN_AXIS];
    int head = 32;
    while (head < MAX(features, sizes.columns)) head *= 2;
    pass_operand(writer, "keys", product->operands[2]);
    if (product->operand_count > 3) pass_operand(writer, "bias", product->operands[3]);
    pass_index(writer, "features", features);
    pass_scalar(writer, "scale", CLD_F32, (union scalar){product->matmul.scale});
    define_number(writer, "HEAD", head);
    define_number(writer, "BIASED", product->operand_count > 3);
    define_number(writer, "ZEROES_EMPTY_ROWS", product->matmul.zeroes_empty_rows);
    writer->launch.flops +=
        flops_of((struct product_sizes){sizes.batches, sizes.rows, sizes.depth, features});
    return head;
}

const char *attend_with_mma(struct writer *writer, struct product_sizes sizes) {
    launch_tiles(writer, sizes, 64, pass_attention(writer, sizes), 128);
    return "nvidia/attention_mma.cl";
}

const char *attend_by_vector(struct writer *writer, struct product_sizes sizes) {
    define_number(writer, "ITEMS", VECTOR_KERNEL_ITEMS);
    launch_tiles(writer, sizes, 1, pass_attention(writer, sizes), VECTOR_KERNEL_ITEMS);
    return "gpu/attention_vector.cl";
}

const char *attend_on_cpu(struct writer *writer, struct product_sizes sizes) {
    pass_attention(writer, sizes);
    writer->uses_math = true;
    define_number(writer, "TILE", writer->planner->target->vector_bytes >= 64 ? 8 : 6);
    launch_items(writer, sizes.batches * CEIL_DIV(sizes.rows, 2 * writer->lanes));
    return "cpu/attention_cpu.cl";
}
