// For slabs.cl: slabs of 16-bit weights, which lie as [columns, depth].
#define DEPTH_OF_PIECE(quarter, piece) ((piece)*32 + (quarter)*8)

struct slab {
    uint4 pieces[LINES][PIECES];
};

// Columns past the end repeat the last one, and their sums are dropped.
#define LINE_OF_B(line) (b + min(left + eighth * LINES + (line), columns - 1) * b_3 + step * STEP)

INLINE void fetch_slab(PARAMETERS, struct slab *slab, index left, int eighth, index step,
                       int quarter) {
    FOR_UNROLLED (int line = 0; line < LINES; line++)
        FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
            int k = DEPTH_OF_PIECE(quarter, piece);
            slab->pieces[line][piece] = 0;
            if (IS_IN_DEPTH(step * STEP + k))
                slab->pieces[line][piece] = stream16(LINE_OF_B(line) + k);
        }
}

INLINE uint pair_of(const struct slab *slab, int line, int piece, int pair) {
    return COMPONENT(slab->pieces[line][piece], pair);
}
