// Finds quantised matrices that a formula spells out, as DequantizeLinear's does. All tensors here
// are [lines, depth].
#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/ir/quantized.h"

enum {
    FEWEST_WEIGHTS = 1 << 14, // A smaller matrix is not worth kernels of its own.
    WHOLE_LINE = 1 << 30,
    MOST_STEPS = 12, // From a scale or a zero point back to the constants that it is made of.
};

// The largest power of 2 such that x repeats itself within each block of that many depths. `walk`
// gives the positions in x.
static int64_t block_size_of(tensor x, struct layout walk, int steps) {
    if (walk.strides[1] == 0 || scalar_of(x)) return WHOLE_LINE;
    if (!steps--) return 1;
    if (x->primitive == VIEW)
        return layout_compose(&walk, x->layout, &walk) ? block_size_of(x->operands[0], walk, steps)
                                                       : 1;
    if (x->primitive == DIVIDE && x->operands[0]->primitive == IOTA && scalar_of(x->operands[1])) {
        // The blocks' numbers change only at multiples of this.
        uint64_t grid =
            scalar_of(x->operands[1])->whole | walk.offset | walk.strides[0] | WHOLE_LINE;
        return walk.strides[1] == 1 ? (int64_t)(grid & -grid) : 1;
    }
    if (x->primitive != GATHER && !is_elementwise(x->primitive)) return 1;
    int64_t size = WHOLE_LINE;
    for (size_t i = x->primitive == GATHER; i < x->operand_count && size > 1; i++) {
        int64_t own = block_size_of(x->operands[i], walk, steps);
        size = MIN(size, own);
    }
    return size;
}

static int64_t block_size_in(tensor x) {
    return x ? block_size_of(x, layout_dense(&x->shape), MOST_STEPS) : WHOLE_LINE;
}

static tensor first_of_each_block(tensor x, int64_t size) {
    return slice(x, 1, 0, CEIL_DIV(size_of(x, 1), size), size);
}

// Scales in f16 take half the memory.
static tensor before_widening(tensor x) {
    struct layout layout;
    tensor memory = memory_of(x, &layout);
    bool is_widened = memory->primitive == CAST && memory->operands[0]->type == CLD_F16;
    return is_widened && x->type == CLD_F32 ? view(memory->operands[0], layout) : x;
}

static tensor moved_up(tensor codes, int by) { return plus(bitcast(codes, CLD_U8), by); }

tensor as_block_matrix(tensor x) {
    if (is_block_matrix(x)) return x;
    if (!x->constant || rank_of(x) != 2 || type_widened(x->type) != CLD_F32 ||
        count_of(x) < FEWEST_WEIGHTS)
        return NULL;
    struct quantized found;
    if (!find_quantized(x, &found) || !found.scale) return NULL;
    int64_t scales_size = block_size_in(found.scale), zeros_size = block_size_in(found.zero_point);
    int64_t size = MIN(scales_size, zeros_size);
    if (size < SMALLEST_BLOCK) return NULL;
    int code_bits = bits_in_use(found.codes);
    int zero_bits = found.zero_point ? bits_in_use(found.zero_point) : 2;
    int bits = MAX(code_bits, zero_bits);
    int bias = found.codes->type == CLD_I8 ? (1 << bits) / 2 : 0;
    return scaled_matrix(
        moved_up(found.codes, bias), first_of_each_block(before_widening(found.scale), size),
        found.zero_point ? moved_up(first_of_each_block(found.zero_point, size), bias) : NULL,
        (struct block_format){bits, size, .zero_point = bias}, x->type);
}
