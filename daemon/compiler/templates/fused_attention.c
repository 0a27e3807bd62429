#include "daemon/compiler/templates/fused_attention.h"

#include "daemon/compiler/templates/packing.h"

enum { NARROWEST_HEAD = 32, WIDEST_HEAD = 128 };

bool is_fusable_attention(tensor product, struct attention *found) {
    return size_of(product, COLUMN_AXIS) <= WIDEST_HEAD && find_attention(product, found) &&
           size_of(found->queries, COLUMN_AXIS) <= WIDEST_HEAD;
}

void take_attention_operands(tensor product) {
    struct attention found;
    find_attention(product, &found);
    product->operands[QUERIES] = found.queries;
    add_operand(product, found.keys);
    if (found.bias) add_operand(product, found.bias);
    product->matmul.scale = found.scale;
    product->matmul.zeroes_empty_rows = found.zeroes_empty_rows;
}

int pass_attention(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    int64_t features = size_of(product->operands[QUERIES], COLUMN_AXIS);
    bool biased = product->operand_count > BIAS;
    int head = NARROWEST_HEAD;
    while (head < MAX(features, sizes.columns)) head *= 2;
    pass_operand(writer, "keys", product->operands[KEYS]);
    if (biased) pass_operand(writer, "bias", product->operands[BIAS]);
    pass_index(writer, "features", features);
    pass_scalar(writer, "scale", CLD_F32, (union scalar){product->matmul.scale});
    define_number(writer, "HEAD", head);
    define_number(writer, "BIASED", biased);
    define_number(writer, "ZEROES_EMPTY_ROWS", product->matmul.zeroes_empty_rows);
    // The product of queries and keys.
    writer->launch.flops +=
        flops_of((struct product_sizes){sizes.batches, sizes.rows, sizes.depth, features});
    return head;
}
