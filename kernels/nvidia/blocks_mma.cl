// A product of many rows by quantised weights on NVIDIA's tensor cores. Each of a work-group's
// WARPS warps takes one panel of b. They share ROWS rows of a, which pass through STAGES stages of
// local memory.
#include "nvidia/slabs.cl"

#define STAGES (ROWS < 64 ? 3 : 2)
#define ITEMS (32 * WARPS)
#define STAGED_ROWS (ROWS / 2)
#define CHUNKS (STEP / 8) // Of 16 bytes, in a step of a row.

// Where a row's chunk lies in a stage, permuted so that neither writing nor reading meets a bank
// conflict.
INLINE int place_of(int row, int chunk) { return row * CHUNKS + (chunk ^ chunk / 8 * 2 ^ row % 2); }

// Rows and depths past the end are zeros.
INLINE void copy_rows(PARAMETERS, local uint4 *stage, index top, index step, index end) {
    int item = get_local_id(0), chunk = item % CHUNKS;
    index k = step * STEP + chunk * 8;
    FOR_UNROLLED (int first = 0; first < ROWS; first += ITEMS / CHUNKS) {
        int row = first + item / CHUNKS;
        copy16((uint)(size_t)(stage + place_of(row, chunk)), a, (top + row) * a_3 + k,
               k < end && top + row < rows);
    }
    COMMIT_COPIES;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 stages[STAGES][ROWS * CHUNKS];
    struct tile tile = find_tile(rows, columns, ROWS, WARPS * COLUMNS);
    int item = get_local_id(0), eighth = item % 32 / 4, quarter = item % 4;
    // A warp past the last column repeats the last panel, and its sums are dropped.
    index left = tile.column + item / 32 * COLUMNS, panel_left = min(left, columns - 1);
#if IN_PARTS
    index first_step = tile.batch * span / STEP, end = min((tile.batch + 1) * span, depth);
#else
    index first_step = 0, end = depth;
#endif

    index step = first_step;
    Sums sums[EIGHTS] = {0};
    struct slab next;
    fetch_slab(ARGUMENTS, &next, panel_left, eighth, step, quarter);
    FOR_UNROLLED (int n = 0; n < STAGES - 1; n++)
        copy_rows(ARGUMENTS, stages[n], tile.row, step + n, end);
    for (int turn = 0; step * STEP < end; step++, turn = (turn + 1) % STAGES) {
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        struct slab slab = next;
        if ((step + 1) * STEP < end)
            fetch_slab(ARGUMENTS, &next, panel_left, eighth, step + 1, quarter);
        copy_rows(ARGUMENTS, stages[(turn + STAGES - 1) % STAGES], tile.row, step + STAGES - 1,
                  end);
        FENCE_LOADS;
        FOR_UNROLLED (int piece = 0; piece < PIECES; piece++) {
            Operand operands[LINES / 2];
            decode_piece(operands, &slab, piece);
            local const uint4 *x =
                stages[turn] + place_of(eighth, DEPTH_OF_PIECE(quarter, piece) / 8);
            FOR_UNROLLED (int i = 0; i < EIGHTS; i++)
                multiply_piece(sums[i], operands, x[i * 8 * CHUNKS]);
        }
    }
    AWAIT_COPIES(0);
    mend_sums(ARGUMENTS, sums, a, tile.row, panel_left, first_step, step, 1);

    // Local memory has room for half of the sums at a time.
    barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)stages;
#pragma unroll 1
    for (int top = 0; top < ROWS; top += STAGED_ROWS, tile.row += STAGED_ROWS) {
        FOR_UNROLLED (int n = 0; n < ROWS / 4; n++) {
            int row = n / 2 * 8 % STAGED_ROWS + 2 * quarter + n % 2;
            if (n / 2 * 8 / STAGED_ROWS * STAGED_ROWS != top) continue;
            local float *mine = staged + row * PITCH(WARPS * COLUMNS) + item / 4 * LINES;
            *(local float4 *)mine =
                (float4)(SUM_OF(sums[n / 2], n % 2, 0), SUM_OF(sums[n / 2], n % 2, 1),
                         SUM_OF(sums[n / 2], n % 2, 2), SUM_OF(sums[n / 2], n % 2, 3));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        finish_tile(ARGUMENTS, tile, staged, STAGED_ROWS, WARPS * COLUMNS, ITEMS);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
