// The layout of quantised weights on the device, and their decoding to f32. The macros and numbers
// come from pass_block_format, and daemon/compiler/ir/blocks.h explains the words.
//
// A matrix is cut into panels of PANEL lines, which lie side by side so that the lanes of a vector
// decode neighbouring lines. A panel is all its runs, and then all its blocks.
#define PANEL 32
#define RUN 32
#define PART (RUN / PARTS) // The codes of a run that are scaled alike.
#define IS_SCALED (BITS < 16)

#if SCALE_BYTES == 2
typedef ushort StoredScale;
#else
typedef float StoredScale;
#endif

// The even codes of a line's run follow each other through the low halves of its words, lowest bits
// first, and the odd codes through the high halves. So one mask takes out two neighbours at once.
struct run {
    uint words[BITS][PANEL];
#if SUB_BLOCKS
    char subscales[SUB_BLOCKS][PANEL];
#if OFFSETS
    char suboffsets[SUB_BLOCKS][PANEL];
#endif
#endif
};

struct block {
    StoredScale scales[PANEL];
#if OFFSETS
    StoredScale offsets[PANEL];
#endif
#if ZERO_POINTS
    uchar zero_points[PANEL];
#endif
};

#define RUN_AT(panel, number) ((global struct run *)(panel) + (number))
#define BLOCK_AT(panel, k) ((global struct block *)RUN_AT(panel, runs) + ((k) >> block_shift))

// Where the code k of a run starts: in which word, and at which bit of its half.
#define WORD_OF(k) ((k) / 2 * BITS / 16)
#define BIT_OF(k) ((k) / 2 * BITS % 16)
#define STRADDLES(k) (BIT_OF(k) + BITS > 16)
#define ONES(count) ((1U << (count)) - 1)
#define TWICE(bits) ((bits)*0x10001U) // In both halves of a word.

#if LANES == 1
#define OF_LINES(name) name
#define FETCH(type, at) PASTE(read_, type)(at)
#else
#define OF_LINES VECTOR
#define FETCH(type, at) PASTE(load_, type)(at, 1, LANES)
#endif
#define Words OF_LINES(uint)
#define Weights OF_LINES(float)
#define FETCH_BYTES(type, at) OF_LINES(convert_float)(FETCH(type, at))

INLINE void fetch_words(Words *words, global const struct run *run, int line) {
    FOR_UNROLLED (int i = 0; i < BITS; i++) words[i] = FETCH(u32, &run->words[i][line]);
}

// The code k and its neighbour, each at the low end of its half, beneath bits of other codes.
INLINE Words pair_of_codes(const Words *words, int k) {
    Words bits = words[WORD_OF(k)] >> BIT_OF(k);
    if (!STRADDLES(k)) return bits;
    uint low = TWICE(ONES(16 - BIT_OF(k)));
    return (bits & low) | (words[WORD_OF(k) + 1] << (16 - BIT_OF(k)) & ~low);
}

// weight = scale * (code - zero_point) + offset
struct scaling {
    Weights scale, zero_point, offset;
};

INLINE void fetch_scaling(PARAMETERS, struct scaling *to, global const uchar *panel, index run,
                          int part, int line) {
    to->scale = 1;
    to->zero_point = ZERO_POINT;
    to->offset = 0;
#if IS_SCALED
    global const struct block *block = BLOCK_AT(panel, run * RUN + part * PART);
    to->scale = FETCH(TYPE_scales, block->scales + line);
#endif
#if ZERO_POINTS
    to->zero_point = FETCH_BYTES(u8, block->zero_points + line);
#endif
#if OFFSETS
    to->offset = FETCH(TYPE_scales, block->offsets + line);
#endif
#if SUB_BLOCKS
    to->scale *= FETCH_BYTES(i8, RUN_AT(panel, run)->subscales[part] + line);
#if OFFSETS
    to->offset *= FETCH_BYTES(i8, RUN_AT(panel, run)->suboffsets[part] + line);
#endif
#endif
}

// The code k less its zero point. `k` must be known when compiling.
//
// A code stays where it is in its word, and becomes the low bits of a float's fraction, under an
// exponent that makes its lowest bit count 1. One mask cuts out both, the exponent from all ones.
INLINE Weights steps_of(const Words *words, int k, const struct scaling *scaling) {
    Words bits = (STRADDLES(k) ? pair_of_codes(words, k) : words[WORD_OF(k)]) >> k % 2 * 16;
#if IS_SCALED
    int shift = STRADDLES(k) ? 0 : BIT_OF(k);
    uint exponent = (127 + 23 - shift) << 23;
    bits = (bits | 0xffff0000) & (exponent | ONES(BITS) << shift);
    return OF_LINES(as_float)(bits) - (as_float(exponent) + scaling->zero_point);
#elif LANES == 1
    return PASTE(TYPE_scales, _decode)(, (ushort)bits);
#else
    return PASTE(TYPE_scales, _decode)(LANES, VECTOR(convert_ushort)(bits));
#endif
}

INLINE Weights weight_of(const Words *words, int k, const struct scaling *scaling) {
    Weights steps = steps_of(words, k, scaling);
    return OFFSETS ? steps * scaling->scale + scaling->offset : steps * scaling->scale;
}

#if IS_SCALED
// As weight_of, at any depth k of a panel. It is for rare paths, whose code should be short.
INLINE Weights weights_at(PARAMETERS, global const uchar *panel, index k, int line) {
    global const struct run *run = RUN_AT(panel, k / RUN);
    int place = k % RUN, word = WORD_OF(place), shift = place % 2 * 16;
    Words low = FETCH(u32, &run->words[word][line]) >> shift & 0xffff;
    Words high = FETCH(u32, &run->words[min(word + 1, BITS - 1)][line]) >> shift << 16;
    Weights code = OF_LINES(convert_float)((low | high) >> BIT_OF(place) & ONES(BITS));
    struct scaling scaling;
    fetch_scaling(ARGUMENTS, &scaling, panel, k / RUN, place / PART, line);
    return (code - scaling.zero_point) * scaling.scale + scaling.offset;
}
#endif
