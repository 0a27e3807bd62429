// Where scores and sums lie in the registers of NVIDIA's tensor cores. See flash_attention.cl.
//
// Element 4 * n + 2 * r + e of a work-item's array lies in its warp's row lane / 4 + 8 * r, and in
// column 8 * n + lane % 4 * 2 + e.
#include "gpu/attention_bands.cl"

#define EACH_ROW FOR_UNROLLED (int r = 0; r < 2; r++)
#define EACH_IN_ROW(width) FOR_UNROLLED (int n = 0; n < (width) / 4; n++)
#define IN_ROW (n / 2 * 4 + 2 * r + n % 2)

// The key that a row of a block holds. Every 16 keys are shuffled so that a work-item scores four
// neighbours, whose bias it can then load at once.
#define KEY_IN_ROW(row) ((row) & ~14 | ((row)&6) << 1 | ((row)&8) >> 2)
// The key of score n of a row, counted from the work-item's first.
#define KEY_OF_SCORE(n) ((n) / 4 * 16 + (n) % 4)
