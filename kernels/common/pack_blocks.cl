// Brings quantised weights to the layout of blocks.cl, from GGUF's blocks or from tensors of codes,
// scales and zero points. The last panel and the last run are filled up with copies of the last
// line and the last code. A work-item takes one run: of a panel on a CPU, and of a line on a GPU.
#include "common/blocks.cl"

#if FROM_GGUF
#include "common/gguf.cl"
#define SOURCE(k) ((GgufBlock *)(codes + line * codes_0) + (k) / GGUF_WEIGHTS)
#define CODE(k) code_of(SOURCE(k), (k) % GGUF_WEIGHTS)
#else
#define CODE(k) (codes[line * codes_0 + (k)*codes_1] & ONES(BITS))
#endif

INLINE void pack_codes(PARAMETERS, global struct run *run, int lane, index line, index first) {
    uint words[BITS] = {0};
    FOR_UNROLLED (int k = 0; k < RUN; k++) {
        uint bits = CODE(FROM_GGUF && IS_SCALED ? first + k : min(first + k, depth - 1))
                    << BIT_OF(k);
        words[WORD_OF(k)] |= (bits & 0xffff) << k % 2 * 16;
        if (STRADDLES(k)) words[WORD_OF(k) + 1] |= bits >> 16 << k % 2 * 16;
    }
    FOR_UNROLLED (int i = 0; i < BITS; i++) run->words[i][lane] = words[i];
}

#if IS_SCALED
INLINE void pack_block(PARAMETERS, global struct block *block, int lane, index line, index k) {
#if FROM_GGUF
    block->scales[lane] = HALF_AT(SOURCE(k)->scale);
#if OFFSETS
    block->offsets[lane] = HALF_AT(SOURCE(k)->offset) ^ OFFSET_SIGN;
#endif
#else
    index number = min(k, depth - 1) >> block_shift;
    PASTE(write_, TYPE_scales)
    (block->scales + lane, READ(given_scales, line * given_scales_0 + number * given_scales_1));
#if ZERO_POINTS
    block->zero_points[lane] = zero_points[line * zero_points_0 + number * zero_points_1];
#endif
#endif
}
#endif

KERNEL {
    UNPACK_PARAMETERS
    int sharers = ON_CPU ? 1 : PANEL;
    index item = GLOBAL_ID, number = item / sharers % runs, top = item / sharers / runs * PANEL;
    if (top >= lines) return;
    global uchar *panel = out + top / PANEL * panel_bytes;
    global struct run *run = RUN_AT(panel, number);
#pragma unroll 1
    for (int lane = item % sharers; lane < PANEL; lane += sharers) {
        index line = min(top + lane, lines - 1);
        pack_codes(ARGUMENTS, run, lane, line, number * RUN);
#if IS_SCALED
        for (int part = 0; part < PARTS; part++) {
            index k = number * RUN + part * PART;
            if (k >> block_shift << block_shift == k)
                pack_block(ARGUMENTS, BLOCK_AT(panel, k), lane, line, k);
#if SUB_BLOCKS
            run->subscales[part][lane] = factor_of(SOURCE(k), k % GGUF_WEIGHTS / PART, false);
#if OFFSETS
            run->suboffsets[part][lane] = factor_of(SOURCE(k), k % GGUF_WEIGHTS / PART, true);
#endif
#endif
        }
#endif
    }
}
