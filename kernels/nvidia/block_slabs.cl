// For slabs.cl: slabs of quantised weights, each one run of four lines. They are decoded to
// f16, two at a time. A pair is two f16 in a uint.
#include "common/blocks.cl"

#define DEPTH_OF_PIECE(quarter, piece) ((quarter)*RUN + (piece)*8)

// A scale in f32 can be too small for f16 where its weights are not. So it is made as large as they
// are, and the codes are made smaller by as much.
#define SCALE_SHIFT (SCALE_BYTES == 4 ? BITS - 1 : 0)

// The bits as they were loaded, so that nothing waits for them before the slab's turn. A uint holds
// a byte of each line.
struct slab {
    uint4 words[BITS];
    struct {
        uint4 wide_scales;
        uint2 scales, offsets;
        uint zero_points, subscales, suboffsets;
    } parts[PARTS];
};

// A run past the end repeats the last one, and meets zeros of a.
#define RUN_OF(step, quarter)                                                                      \
    (WHOLE_STEPS ? 4 * (step) + quarter : min(4 * (step) + quarter, runs - 1))

INLINE void fetch_slab(PARAMETERS, struct slab *slab, index left, int eighth, index step,
                       int quarter) {
    global const uchar *panel = b + left / PANEL * panel_bytes;
    index number = RUN_OF(step, quarter);
    global const struct run *run = RUN_AT(panel, number);
    int line = eighth * LINES;
    FOR_UNROLLED (int i = 0; i < BITS; i++) slab->words[i] = stream16(&run->words[i][line]);
#if IS_SCALED
    FOR_UNROLLED (int part = 0; part < PARTS; part++) {
        global const struct block *block =
            BLOCK_AT(panel, number * RUN + (SUB_BLOCKS ? 0 : part * PART));
        if (SCALE_BYTES == 4) slab->parts[part].wide_scales = load16(block->scales + line);
        else slab->parts[part].scales = load8(block->scales + line);
#if ZERO_POINTS
        slab->parts[part].zero_points = load4(block->zero_points + line);
#endif
#if OFFSETS
        slab->parts[part].offsets = load8(block->offsets + line);
#endif
#if SUB_BLOCKS
        slab->parts[part].subscales = load4(run->subscales[part] + line);
#if OFFSETS
        slab->parts[part].suboffsets = load4(run->suboffsets[part] + line);
#endif
#endif
    }
#endif
}

#define DEFINE_PAIR_OPERATION(name, instruction)                                                   \
    INLINE uint name(uint x, uint y) {                                                             \
        asm(instruction " %0, %0, %1;" : "+r"(x) : "r"(y));                                        \
        return x;                                                                                  \
    }

DEFINE_PAIR_OPERATION(subtract_pairs, "sub.rn.f16x2")
DEFINE_PAIR_OPERATION(multiply_pairs, "mul.rn.f16x2")

// The line's f16 among those of four lines, times its signed byte if there are sub-blocks, twice.
// 0x64xx is the f16 1024 + xx.
INLINE uint factor_of_line(uint2 halves, uint bytes, int line) {
    uint pair = line < 2 ? halves.x : halves.y, both;
#if SUB_BLOCKS
    asm("prmt.b32 %0, %1, 0x64, %2;"
        : "=r"(both)
        : "r"(bytes ^ 0x80808080), "r"(line < 2 ? 0x4140 : 0x4342));
    pair = multiply_pairs(pair, subtract_pairs(both, TWICE(0x6480)));
#endif
    asm("mov.b32 %0, {%1, %1};"
        : "=r"(both)
        : "h"(line % 2 ? as_ushort2(pair).y : as_ushort2(pair).x));
    return both;
}

INLINE uint scale_of_line(const struct slab *slab, int part, int line) {
    if (SCALE_BYTES == 2)
        return factor_of_line(slab->parts[part].scales, slab->parts[part].subscales, line);
    uint pair;
    float scale = as_float(COMPONENT(slab->parts[part].wide_scales, line)) * (1 << SCALE_SHIFT);
    asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(scale));
    return pair;
}

// As weight_of in blocks.cl, with the ten bits of an f16's fraction.
INLINE uint pair_of(const struct slab *slab, int line, int piece, int pair) {
    int k = piece * 8 + pair * 2, shift = BIT_OF(k), part = k / PART;
    uint bits = COMPONENT(slab->words[WORD_OF(k)], line);
#if IS_SCALED
    if (STRADDLES(k)) {
        bits = COMPONENT(pair_of_codes(slab->words, k), line);
        shift = 0;
    } else if (shift + BITS > 10) {
        bits >>= 6;
        shift -= 6;
    }
    uint exponent = TWICE((15 + 10 - shift - SCALE_SHIFT) << 10);
    uint zero_point = ZERO_POINTS ? slab->parts[part].zero_points >> 8 * line & 0xff : ZERO_POINT;
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" // bits & mask | exponent
        : "+r"(bits)
        : "r"(TWICE(ONES(BITS) << shift)), "r"(exponent));
    bits = subtract_pairs(bits, exponent + zero_point * TWICE(1U << shift));
    uint scale = scale_of_line(slab, part, line);
#if OFFSETS
    uint offset = factor_of_line(slab->parts[part].offsets, slab->parts[part].suboffsets, line);
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(bits) : "r"(scale), "r"(offset));
#else
    bits = multiply_pairs(bits, scale);
#endif
#endif
    return bits;
}

#if IS_SCALED
// For each of four lines, the weights at the depths k and k + 1, rounded only once.
INLINE uint4 exact_pairs(PARAMETERS, index left, int eighth, index k) {
    global const uchar *panel = b + left / PANEL * panel_bytes;
    uint4 pairs = 0;
    FOR_UNROLLED (int n = 0; n < 2; n++) {
        float4 weights = weights_at(ARGUMENTS, panel, k + n, eighth * LINES);
        pairs |= convert_uint4(f16_encode(4, weights)) << 16 * n;
    }
    return pairs;
}
#endif
