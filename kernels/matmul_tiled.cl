// A product on any GPU, in plain OpenCL C 1.2, for operands of any strides.
//
// SIDE x SIDE work-items compute a TILE x TILE block, EACH x EACH sums apiece. The operands pass
// through local memory STEP deep, and the next step is fetched while this one is multiplied.
#include "tiles.cl"

#define TILE (SIDE * EACH)
#define STEP 8
#define ITEMS (SIDE * SIDE)
#define FETCHES (TILE * STEP / ITEMS)
#define Sum4 PASTE(Sum, 4)

// Where a work-item's fetch lies in the step, so that neighbours read neighbouring memory.
#define ACROSS(in_depth, n) ((in_depth) ? (n) / STEP : (n) % TILE)
#define DEEP(in_depth, n) ((in_depth) ? (n) % STEP : (n) / TILE)
// A work-item's sums lie in runs of four, which local memory delivers at once.
#define PLACE(item, i) ((i) / 4 * SIDE * 4 + (item)*4 + (i) % 4)

#define FETCH(start)                                                                               \
    UNROLL for (int f = 0; f < FETCHES; f++) {                                                     \
        int n = item + f * ITEMS;                                                                  \
        index i = min(tile.row + ACROSS(A_RUNS_IN_DEPTH, n), rows - 1);                            \
        index j = min(tile.column + ACROSS(B_RUNS_IN_DEPTH, n), columns - 1);                      \
        index in_a = (start) + DEEP(A_RUNS_IN_DEPTH, n), in_b = (start) + DEEP(B_RUNS_IN_DEPTH, n); \
        next_a[f] = in_a < depth ? READ(a, i * a_3 + in_a * a_4) : 0;                              \
        next_b[f] = in_b < depth ? READ(b, in_b * b_3 + j * b_4) : 0;                              \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(PARAMETERS) {
    LOCATE_BUFFERS
    local Sum4 lefts[2][STEP][TILE / 4 + 1], rights[2][STEP][TILE / 4 + 1];
    struct tile tile = find_tile(rows, columns, TILE, TILE);
    int item = get_local_id(0), down = item / SIDE, across = item % SIDE;
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);

    Sum sums[EACH][EACH], next_a[FETCHES], next_b[FETCHES];
    UNROLL for (int i = 0; i < EACH; i++) UNROLL for (int j = 0; j < EACH; j++) sums[i][j] = 0;
    FETCH(0)
    for (index start = 0; start < depth; start += STEP) {
        int side = start / STEP & 1;
        UNROLL for (int f = 0; f < FETCHES; f++) {
            int n = item + f * ITEMS;
            ((local Sum *)lefts[side][DEEP(A_RUNS_IN_DEPTH, n)])[ACROSS(A_RUNS_IN_DEPTH, n)] = next_a[f];
            ((local Sum *)rights[side][DEEP(B_RUNS_IN_DEPTH, n)])[ACROSS(B_RUNS_IN_DEPTH, n)] = next_b[f];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(start + STEP)
        UNROLL for (int k = 0; k < STEP; k++) {
            Sum left[EACH], right[EACH];
            UNROLL for (int i = 0; i < EACH / 4; i++) {
                vstore4(lefts[side][k][i * SIDE + down], i, left);
                vstore4(rights[side][k][i * SIDE + across], i, right);
            }
            UNROLL for (int i = 0; i < EACH; i++)
                UNROLL for (int j = 0; j < EACH; j++) sums[i][j] += left[i] * right[j];
        }
    }

    // A copy that may live in memory, so that the epilogue need not be unrolled.
    Sum done[EACH * EACH];
    UNROLL for (int n = 0; n < EACH * EACH; n++) done[n] = sums[n / EACH][n % EACH];
    _Pragma("unroll 1") for (int n = 0; n < EACH * EACH; n++) {
        index row = tile.row + PLACE(down, n / EACH), column = tile.column + PLACE(across, n % EACH);
        if (row < rows && column < columns) compute(ARGUMENTS, tile.batch, row, column, 1, done[n]);
    }
}
