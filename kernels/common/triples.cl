// An f32 as a triple of bf16, each the rounded rest that the ones before it leave.
//
// The three add up to the number times TRIPLE_SCALE. The scale keeps the last bits of the tiniest
// numbers within the range of bf16. A number that is huge or not finite has the triple
// (NaN, its upper bits, its lower bits): that spoils any product, but loses nothing.
#define TRIPLE_SCALE 0x1p16f
#define BF16_NAN 0x7FFF

// A matrix of triples lies as [depth / 32][columns / 8][3][4][8 columns][8 of the depth], so each
// step of a tile is one run of memory, in the 8 x 8 blocks that wgmma reads.
#define TRIPLE_STEP 32
#define TRIPLE_APART (8 * TRIPLE_STEP) // The elements from one part to the next.
// The position, within its step, of a triple's first part.
#define TRIPLE_AT(k, column)                                                                       \
    ((column) / 8 * 3 * TRIPLE_APART + (k) % TRIPLE_STEP / 8 * 64 + (column) % 8 * 8 + (k) % 8)

INLINE void write_triple(global ushort *at, float x) {
    bool fits = fabs(x) < 0x1p111f;
    float rest = x * TRIPLE_SCALE;
    ushort high = bf16_encode(, rest), middle = bf16_encode(, rest -= bf16_decode(, high));
    at[0] = fits ? high : BF16_NAN;
    at[TRIPLE_APART] = fits ? middle : as_uint(x) >> 16;
    at[2 * TRIPLE_APART] = fits ? bf16_encode(, rest - bf16_decode(, middle)) : as_uint(x);
}

INLINE float read_triple(global const ushort *at) {
    uint high = at[0], middle = at[TRIPLE_APART], low = at[2 * TRIPLE_APART];
    if (high == BF16_NAN) return as_float(middle << 16 | low);
    return (bf16_decode(, low) + bf16_decode(, middle) + bf16_decode(, high)) * (1 / TRIPLE_SCALE);
}
