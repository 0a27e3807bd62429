// The blocks of GGUF files, told apart by the macros of blocks.cl. For each format, `code_of` gives
// the code of the block's weight i as an unsigned number.
#define HALF_AT(bytes) ((bytes)[0] | (bytes)[1] << 8)

#if BITS == 16 // F16 and BF16
#define GGUF_WEIGHTS 1
typedef global const struct { uchar bytes[2]; } GgufBlock;

INLINE uint code_of(GgufBlock *block, int i) { return HALF_AT(block->bytes); }

#elif BITS == 8 // Q8_0
#define GGUF_WEIGHTS 32
typedef global const struct { uchar scale[2], signed_codes[32]; } GgufBlock;

INLINE uint code_of(GgufBlock *block, int i) { return block->signed_codes[i] ^ 0x80; }

#elif !SUB_BLOCKS // Q4_0, Q4_1, Q5_0 and Q5_1
#define GGUF_WEIGHTS 32
#define OFFSET_SIGN 0
typedef global const struct {
    uchar scale[2];
#if OFFSETS
    uchar offset[2];
#endif
#if BITS == 5
    uchar high[4];
#endif
    uchar low[16];
} GgufBlock;

INLINE uint code_of(GgufBlock *block, int i) {
    uint code = block->low[i % 16] >> i / 16 * 4 & 15;
#if BITS == 5
    code |= (block->high[i / 8] >> i % 8 & 1) << 4;
#endif
    return code;
}

#elif OFFSETS // Q4_K and Q5_K
#define GGUF_WEIGHTS 256
#define OFFSET_SIGN 0x8000 // They subtract their offsets.
typedef global const struct {
    uchar scale[2], offset[2], factors[3][4];
#if BITS == 5
    uchar high[32];
#endif
    uchar low[4][32];
} GgufBlock;

INLINE uint code_of(GgufBlock *block, int i) {
    uint code = block->low[i / 64][i % 32] >> i / 32 % 2 * 4 & 15;
#if BITS == 5
    code |= (block->high[i % 32] >> i / 32 & 1) << 4;
#endif
    return code;
}

// Factors have 6 bits. Those of the last four sub-blocks borrow the spare bits of the first four.
INLINE int factor_of(GgufBlock *block, int sub_block, int is_offset) {
    int first = block->factors[is_offset][sub_block % 4];
    if (sub_block < 4) return first & 63;
    return (block->factors[2][sub_block % 4] >> is_offset * 4 & 15) | first >> 6 << 4;
}

#else // Q6_K
#define GGUF_WEIGHTS 256
typedef global const struct {
    uchar low[2][64], high[2][32];
    char factors[16];
    uchar scale[2];
} GgufBlock;

INLINE uint code_of(GgufBlock *block, int i) {
    return (block->low[i / 128][i % 64] >> i / 64 % 2 * 4 & 15) |
           (block->high[i / 128][i % 32] >> i / 32 % 4 * 2 & 3) << 4;
}

INLINE int factor_of(GgufBlock *block, int sub_block, int is_offset) {
    return block->factors[sub_block];
}
#endif
