#include "daemon/compiler/templates/packing.h"

#include "daemon/compiler/templates/space_to_depth.h"

bool is_aligned(tensor operand, int along, int64_t count) {
    struct layout layout = layout_in_memory(operand);
    int64_t misfit = layout.shape.dims[along] | layout.offset;
    for (int i = 0; i < layout.shape.rank; i++)
        if (i != along && layout.shape.dims[i] > 1) misfit |= layout.strides[i];
    return layout.strides[along] == 1 && misfit % count == 0;
}

// Matrices that the batch repeats are packed once.
tensor packed(tensor x, cld_type type, int64_t panel, int64_t lines, int64_t length) {
    tensor matrices = distinct_matrices(x);
    struct node draft = {
        .primitive = PACK, type, .shape = matrices->shape, OPERANDS(matrices), .panel = panel};
    draft.shape.dims[ROW_AXIS] = lines;
    draft.shape.dims[COLUMN_AXIS] = length;
    return in_batches_of(graph_add(x->graph, &draft), x);
}

tensor packed_as_triples(tensor x) {
    tensor triples = packed(x, CLD_BF16, 0, CEIL_DIV(size_of(x, ROW_AXIS), TRIPLE_STEP),
                            triple_line(size_of(x, COLUMN_AXIS)));
    memory_of(triples, &(struct layout){0})->in_triples = true;
    return triples;
}

tensor with_aligned_channels(tensor image, int64_t run) {
    if (is_aligned(image, COLUMN_AXIS, run)) return image;
    int64_t channels = size_of(image, COLUMN_AXIS);
    const int64_t before[5] = {0}, after[5] = {[COLUMN_AXIS] = ROUND_UP(channels, run) - channels};
    return unary(COPY, pad(image, before, after, like(image, 0)));
}

void align_channels(tensor product, int64_t run) {
    tensor image = product->operands[0], aligned = with_aligned_channels(image, run);
    if (aligned == image) return;
    int64_t channels = size_of(image, COLUMN_AXIS);
    tensor filters = split_axis(product->operands[1], ROW_AXIS, channels);
    const int64_t before[6] = {0},
                  after[6] = {[COLUMN_AXIS] = size_of(aligned, COLUMN_AXIS) - channels};
    product->operands[0] = aligned;
    product->operands[1] =
        merge_axes(pad(filters, before, after, like(filters, 0)), ROW_AXIS, ROW_AXIS + 2);
    product->matmul.depth = size_of(product->operands[1], ROW_AXIS);
}

tensor with_aligned_rows(tensor x, int64_t run) {
    return in_batches_of(with_aligned_channels(distinct_matrices(x), run), x);
}

void arrange_int8_in_rows(tensor product, const struct compile_options *options) {
    enum { RUN = 16 };
    (void)options;
    if (product->matmul.window) move_space_to_depth(product, RUN);
    if (product->matmul.window) align_channels(product, RUN);
    else product->operands[0] = with_aligned_rows(product->operands[0], RUN);
    product->operands[1] = with_aligned_rows(transpose(product->operands[1]), RUN);
}

void widen_beforehand(tensor product, size_t operand) {
    enum { MANY_FLOPS_EACH = 128 };
    tensor x = product->operands[operand];
    bool is_reused = flops_of(sizes_of(product)) >= MANY_FLOPS_EACH * (double)count_of(x);
    if (x->type == CLD_F16 || (x->type == CLD_BF16 && is_reused))
        product->operands[operand] = broadcast(widen(without_repeats(x)), x->shape);
}

void add_operand(tensor product, tensor operand) {
    tensor *operands = ARENA_NEW(&product->graph->arena, tensor, product->operand_count + 1);
    for (size_t i = 0; i < product->operand_count; i++) operands[i] = product->operands[i];
    operands[product->operand_count++] = operand;
    product->operands = operands;
}
