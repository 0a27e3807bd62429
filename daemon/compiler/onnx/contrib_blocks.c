// ONNX Runtime's weights of 2, 4 or 8 bits, with a scale and a zero point for each block of them.
// They stay packed on the device, and each job decodes what it needs.
#include <inttypes.h>

#include "daemon/compiler/onnx/operator.h"

static int bits_attribute(struct operator_call *call) {
    int64_t bits = int_attribute(call, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        unsupported(call, "bits is %" PRId64 ", not 2, 4 or 8", bits);
    return (int)bits;
}

static int64_t checked_size(struct operator_call *call, const char *name, int64_t size) {
    if (size < 1 || size > INT32_MAX) refuse(call, "%s is %" PRId64, name, size);
    return size;
}

static int64_t block_attribute_or(struct operator_call *call, int64_t otherwise) {
    int64_t block = checked_size(call, "block_size", int_attribute(call, "block_size", otherwise));
    if (block < 16 || block & (block - 1))
        refuse(call, "block_size is %" PRId64 ", not a power of 2 from 16 on", block);
    return block;
}

// The codes in `bytes`, lowest bits first, as i32. They follow each other along `axis`.
static tensor unpack(struct operator_call *call, tensor bytes, int bits, int axis) {
    if (bytes->type != CLD_U8) refuse(call, "packed codes are %s, not u8", type_name(bytes->type));
    bytes = cast(bytes, CLD_I32);
    if (bits == 8) return bytes;
    axis = resolve_axis(call->graph, axis, rank_of(bytes));
    tensor shifts = times(cast(iota(call->graph, 8 / bits), CLD_I32), bits);
    tensor codes = binary(SHIFT_RIGHT, unsqueeze(bytes, AXIS(axis + 1)),
                          unsqueeze(shifts, AXES(1, rank_of(bytes) - axis)));
    return merge_axes(binary(AND, codes, like(codes, (1 << bits) - 1)), axis, axis + 2);
}

// Repeats each value along `axis` for all of its block.
static tensor repeat_in_blocks(tensor values, int axis, int64_t block) {
    values = unsqueeze(values, AXIS(axis + 1));
    struct shape shape = values->shape;
    shape.dims[axis + 1] = block;
    return merge_axes(broadcast(values, shape), axis, axis + 2);
}

static tensor decode_codes(tensor codes, tensor scales, tensor zero_points) {
    scales = widen(scales);
    return multiply(subtract(cast(codes, scales->type), cast(zero_points, scales->type)), scales);
}

// MatMulNBits

enum { ROWS, CODES, SCALES, ZERO_POINTS, GROUPS, BIAS };

// An input that has a row for each column of the weights, transposed. The copy is made once, and
// lets neighbouring work-items and the lanes of a vector read neighbouring memory.
static tensor by_columns(struct operator_call *call, size_t index, int64_t columns,
                         int64_t length) {
    tensor x = unary(COPY, transpose(reshape(input(call, index), SHAPE(columns, length))));
    return input(call, ROWS)->constant ? x : not_precomputed(x);
}

// The weights as [depth, columns], widened. The depth is filled up to whole blocks.
static tensor block_weights(struct operator_call *call, int64_t depth, int64_t columns) {
    int bits = bits_attribute(call);
    int64_t block = block_attribute_or(call, 0), blocks = CEIL_DIV(depth, block);
    tensor codes =
        unpack(call, by_columns(call, CODES, columns, blocks * block * bits / 8), bits, 0);
    tensor parameters[] = {by_columns(call, SCALES, columns, blocks), NULL};
    tensor given = optional_input(call, ZERO_POINTS);
    if (!given) {
        parameters[1] = broadcast(like(codes, 1 << (bits - 1)), parameters[0]->shape);
    } else if (type_is_float(given->type)) {
        parameters[1] = by_columns(call, ZERO_POINTS, columns, blocks);
    } else {
        given = reshape(given, SHAPE(columns, CEIL_DIV(blocks * bits, 8)));
        given = transpose(slice(unpack(call, given, bits, 1), 1, 0, blocks, 1));
        parameters[1] = unary(COPY, cast(given, CLD_U8));
        if (!codes->constant) parameters[1] = not_precomputed(parameters[1]);
    }
    // GPTQ's reordering names the block of each row.
    tensor groups = optional_input(call, GROUPS);
    if (groups)
        groups = pad_axis(check_index(reshape(groups, SHAPE(depth)), blocks), 0, 0,
                          blocks * block - depth, integer(call->graph, 0));
    for (size_t i = 0; i < LENGTH(parameters); i++)
        parameters[i] =
            groups ? gather(parameters[i], groups, 0) : repeat_in_blocks(parameters[i], 0, block);
    return decode_codes(codes, parameters[0], parameters[1]);
}

// accuracy_level permits less accuracy, and demands nothing.
static tensor lower_matmul_n_bits(struct operator_call *call) {
    // With so few rows it is cheaper to decode the weights for each, in registers, than to store
    // them for a product.
    enum { FEW_ROWS = 4 };
    int64_t depth = checked_size(call, "K", required_int(call, "K"));
    int64_t columns = checked_size(call, "N", required_int(call, "N"));
    tensor a = float_input(call, ROWS), weights = block_weights(call, depth, columns);
    graph_match(call->graph, size_of(a, -1), depth, "inner sizes differ", a, weights);
    struct shape shape = a->shape;
    shape.dims[shape.rank - 1] = columns;
    a = merge_axes(a, 0, rank_of(a) - 1);
    weights = slice(weights, 0, 0, depth, 1);
    tensor y = size_of(a, 0) <= FEW_ROWS
                   ? reduce(ADD, multiply(unsqueeze(a, AXIS(2)), weights), AXIS(1))
                   : widen(matmul(as_output(call, a), as_output(call, weights)));
    return as_output(call, add_bias_input(call, reshape(y, shape), BIAS));
}

OPERATOR_FAMILY(contrib_blocks) = {
    {"MatMulNBits", lower_matmul_n_bits, 3, 6, 1, "K N accuracy_level bits block_size",
     .domain = CONTRIB_DOMAIN, .lacking_attributes = "weight_prepacked"},
    {0},
};
