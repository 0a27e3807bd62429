// ONNX Runtime's weights of 2, 4 or 8 bits, with a scale and a zero point for each block of them.
// They stay packed on the device: see ir/blocks.h.
#include <inttypes.h>

#include "daemon/compiler/ir/blocks.h"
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

static int64_t checked_block(struct operator_call *call, int64_t block) {
    if (checked_size(call, "block_size", block) < 16 || block & (block - 1))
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

// The codes in `bytes` as u8 [lines, length]. Each line starts at a whole byte.
static tensor code_rows(struct operator_call *call, tensor bytes, int64_t lines, int64_t length) {
    int bits = bits_attribute(call);
    bytes = reshape(bytes, SHAPE(lines, CEIL_DIV(length * bits, 8)));
    return slice(cast(unpack(call, bytes, bits, 1), CLD_U8), 1, 0, length, 1);
}

static struct block_format format_of(struct operator_call *call, int64_t block) {
    int bits = bits_attribute(call);
    return (struct block_format){bits, block, .zero_point = 1 << (bits - 1)};
}

// MatMulNBits

enum { ROWS, CODES, SCALES, ZERO_POINTS, GROUPS, BIAS };

// Zero points that are floats, and GPTQ's reordering, which names the block of each row of the
// weights, fit no layout of blocks. Scales that vary may need a gradient. Each job decodes such
// weights by a formula.
static tensor irregular_weights(struct operator_call *call, tensor scales, tensor zero_points,
                                int64_t depth, int64_t block) {
    int bits = bits_attribute(call);
    int64_t columns = size_of(scales, 0), blocks = size_of(scales, 1);
    tensor bytes = reshape(input(call, CODES), SHAPE(columns, blocks * block * bits / 8));
    tensor codes = unpack(call, not_precomputed(bytes), bits, 1);
    tensor groups = optional_input(call, GROUPS);
    groups = groups ? check_index(reshape(groups, SHAPE(depth)), blocks)
                    : divide(iota(call->graph, depth), integer(call->graph, block));
    groups = not_precomputed(groups);
    return decode_codes(slice(codes, 1, 0, depth, 1), gather(scales, groups, 1),
                        zero_points ? gather(zero_points, groups, 1)
                                    : integer(call->graph, 1 << (bits - 1)));
}

// The weights as [columns, depth].
static tensor block_weights(struct operator_call *call, int64_t depth, int64_t columns) {
    int64_t block = checked_block(call, required_int(call, "block_size")),
            blocks = CEIL_DIV(depth, block);
    tensor scales = reshape(input(call, SCALES), SHAPE(columns, blocks));
    tensor zero_points = optional_input(call, ZERO_POINTS);
    bool are_floats = zero_points && type_is_float(zero_points->type);
    if (are_floats) zero_points = reshape(zero_points, scales->shape);
    else if (zero_points) zero_points = code_rows(call, zero_points, columns, blocks);
    if (are_floats || optional_input(call, GROUPS) || !scales->constant)
        return as_output(call, irregular_weights(call, scales, zero_points, depth, block));
    // From 2 on, accuracy_level permits the rows 16 bits or fewer.
    struct block_format format = format_of(call, block);
    format.permits_rounding = int_attribute(call, "accuracy_level", 0) >= 2;
    return scaled_matrix(
        slice(code_rows(call, input(call, CODES), columns, blocks * block), 1, 0, depth, 1), scales,
        zero_points, format, input(call, ROWS)->type);
}

static tensor lower_matmul_n_bits(struct operator_call *call) {
    int64_t depth = checked_size(call, "K", required_int(call, "K"));
    int64_t columns = checked_size(call, "N", required_int(call, "N"));
    if (count_of(input(call, CODES)) == 0) unsupported(call, "input \"B\" is empty");
    tensor y = matmul(input(call, ROWS), transpose(block_weights(call, depth, columns)));
    return as_output(call, add_bias_input(call, widen(y), BIAS));
}

// GatherBlockQuantized

struct lookup {
    tensor indices; // From 0 on. Those out of range are clamped.
    int gather_axis, quantize_axis;
    int64_t block;
    struct shape codes, blocks; // Of the table of codes once unpacked, and of the table of scales.
    int bits;                   // Of a code, where several share a u8. Otherwise 8.
};

// A node holds a code of 4 bits in a whole byte. A constant table is packed again, once, so that it
// takes half the memory.
static tensor gather_nibbles(struct operator_call *call, tensor table, tensor indices, int axis) {
    tensor pairs = split_axis(bitcast(table, CLD_U8), -1, 2), mask = like(pairs, 0x0f);
    tensor bytes = add(binary(AND, pick(pairs, -1, 0), mask), times(pick(pairs, -1, 1), 0x10));
    return bitcast(cast(unpack(call, gather(bytes, indices, axis), 4, -1), CLD_U8), table->type);
}

// The slices of `table` at `indices`, with its last axis unpacked if it is packed.
static tensor gather_codes(struct operator_call *call, const struct lookup *lookup, tensor table,
                           tensor indices, struct shape shape) {
    int64_t length = shape.dims[shape.rank - 1];
    if (table->constant && type_bits(table->type) == 4 && length % 2 == 0 &&
        lookup->gather_axis < shape.rank - 1)
        return gather_nibbles(call, broadcast(table, shape), indices, lookup->gather_axis);
    if (table->type != CLD_U8 || lookup->bits == 8)
        return gather(broadcast(table, shape), indices, lookup->gather_axis);
    shape.dims[shape.rank - 1] = CEIL_DIV(length * lookup->bits, 8);
    tensor bytes = gather(reshape(table, shape), indices, lookup->gather_axis);
    return slice(unpack(call, bytes, lookup->bits, -1), -1, 0, length, 1);
}

// The scale or the zero point of each gathered code.
static tensor gather_parameters(struct operator_call *call, const struct lookup *lookup,
                                tensor table) {
    tensor indices = lookup->indices;
    int axis = lookup->quantize_axis;
    if (axis == lookup->gather_axis)
        return gather_codes(call, lookup, table,
                            divide(indices, integer(call->graph, lookup->block)), lookup->blocks);
    int64_t length = lookup->codes.dims[axis];
    if (axis > lookup->gather_axis) axis += rank_of(indices) - 1;
    tensor values = gather_codes(call, lookup, table, indices, lookup->blocks);
    return slice(repeat_in_blocks(values, axis, MIN(lookup->block, length)), axis, 0, length, 1);
}

static struct lookup read_lookup(struct operator_call *call, tensor data) {
    struct lookup lookup = {.gather_axis = axis_attribute(call, "gather_axis", 0, rank_of(data)),
                            .quantize_axis =
                                axis_attribute(call, "quantize_axis", 1, rank_of(data)),
                            .block = int_attribute(call, "block_size", 128),
                            .codes = data->shape,
                            .bits = data->type == CLD_U8 ? bits_attribute(call) : 8};
    if (data->type != CLD_U8 && !type_is_storage(data->type))
        refuse(call, "%s is not a type for blocks", type_name(data->type));
    if (lookup.bits < 8 && lookup.gather_axis == rank_of(data) - 1)
        refuse(call, "gather_axis is the axis along which the codes are packed");
    lookup.codes.dims[rank_of(data) - 1] *= 8 / lookup.bits;
    int64_t length = lookup.codes.dims[lookup.quantize_axis];
    lookup.block = lookup.block ? checked_block(call, lookup.block) : MAX(length, 1);
    lookup.blocks = lookup.codes;
    lookup.blocks.dims[lookup.quantize_axis] = CEIL_DIV(length, lookup.block);
    return lookup;
}

// Whether the table has the form of MatMulNBits's weights. Tied embeddings then share one copy.
static bool is_like_weights(struct operator_call *call, const struct lookup *lookup) {
    tensor data = input(call, 0), scales = input(call, 2), zero_points = optional_input(call, 3);
    return data->type == CLD_U8 && data->constant && scales->constant && count_of(data) &&
           (!zero_points || zero_points->constant) && type_widened(scales->type) == CLD_F32 &&
           rank_of(data) == 2 && lookup->gather_axis == 0 && lookup->quantize_axis == 1 &&
           int_attribute(call, "block_size", 128) && shape_equal(&scales->shape, &lookup->blocks) &&
           (!zero_points || lookup->bits < 8 || shape_equal(&zero_points->shape, &lookup->blocks));
}

static tensor gather_weights(struct operator_call *call, const struct lookup *lookup) {
    tensor zero_points = optional_input(call, 3);
    int64_t lines = lookup->codes.dims[0];
    if (zero_points) zero_points = code_rows(call, zero_points, lines, lookup->blocks.dims[1]);
    tensor matrix =
        scaled_matrix(code_rows(call, input(call, 0), lines, lookup->codes.dims[1]), input(call, 2),
                      zero_points, format_of(call, lookup->block), CLD_F32);
    return gather(matrix, lookup->indices, 0);
}

static tensor gather_by_formula(struct operator_call *call, const struct lookup *lookup) {
    tensor data = input(call, 0), zero_points = optional_input(call, 3);
    return decode_codes(
        gather_codes(call, lookup, data, lookup->indices, lookup->codes),
        gather_parameters(call, lookup, input(call, 2)),
        zero_points ? gather_parameters(call, lookup, zero_points)
                    : integer(call->graph, data->type == CLD_U8 ? 1 << (lookup->bits - 1) : 0));
}

// Unlike Gather, it gives zeros for an index that is out of range.
static tensor lower_gather_block_quantized(struct operator_call *call) {
    tensor data = input(call, 0), indices = input(call, 1), scales = input(call, 2);
    tensor zero_points = optional_input(call, 3);
    if (type_is_float(indices->type) || !type_is_float(scales->type))
        refuse(call, "the indices are %s and the scales %s", type_name(indices->type),
               type_name(scales->type));
    if (zero_points && zero_points->type != data->type)
        refuse(call, "the zero points are %s, not %s", type_name(zero_points->type),
               type_name(data->type));
    struct lookup lookup = read_lookup(call, data);
    tensor size = integer(call->graph, lookup.codes.dims[lookup.gather_axis]), zero = like(size, 0);
    indices = cast(indices, CLD_I64);
    lookup.indices = where(less(indices, zero), add(indices, size), indices);

    tensor y = is_like_weights(call, &lookup) ? gather_weights(call, &lookup)
                                              : gather_by_formula(call, &lookup);
    tensor inside = binary(AND, less_equal(zero, lookup.indices), less(lookup.indices, size));
    inside = unsqueeze(inside, AXES(rank_of(indices), rank_of(y) - lookup.gather_axis));
    return cast(where(inside, y, like(y, 0)), scales->type);
}

OPERATOR_FAMILY(contrib_blocks) = {
    {"MatMulNBits", lower_matmul_n_bits, 3, 6, 1, "K N accuracy_level bits block_size",
     .domain = CONTRIB_DOMAIN, .lacking_attributes = "weight_prepacked", .limits = "No empty `B`."},
    {"GatherBlockQuantized", lower_gather_block_quantized, 3, 4, 1,
     "bits block_size gather_axis quantize_axis", .domain = CONTRIB_DOMAIN},
    {0},
};
