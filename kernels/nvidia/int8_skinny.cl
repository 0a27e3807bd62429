// A small int8 product on tensor cores. A work-group brings HEIGHT whole rows of a to local memory,
// and with HAS_PROLOGUE computes them as it does so. Each of its warps then takes some of the WIDTH
// columns, and reads their weights straight into registers, AHEAD steps before it needs them.
//
// A step is 64 deep, and a work-item holds one chunk of it. mma does not mind which depths its
// registers hold, as long as a and b agree.
#include "nvidia/tensor_cores.cl"

#define WARPS 8
#define STEP 64
#define AHEAD 6
#define BLOCKS (WIDTH / WARPS / 8) // Of eight columns, for each warp.
#define ROWS_EACH (HEIGHT / WARPS)

#if HAS_PROLOGUE
#define FOUR_OF_A(row, k) as_uint(prologue(ARGUMENTS, row, k, 4))
#else
#define FOUR_OF_A(row, k) (*(global const uint *)(a + (row)*a_3 + (k)))
#endif

// A warp takes RUNS runs of 128 elements from each of its rows at once, so that their loads
// overlap. Rows and elements past the end repeat the last ones.
INLINE void fetch_rows(PARAMETERS, index top, local uchar *held) {
    int warp = get_local_id(0) / 32, last = CEIL_DIV(depth, CHUNK) * CHUNK - 4;
#pragma unroll 1
    for (int k = get_local_id(0) % 32 * 4; k <= last; k += RUNS * 128) {
        uint fours[ROWS_EACH][RUNS];
        FOR_UNROLLED (int i = 0; i < ROWS_EACH; i++)
            FOR_UNROLLED (int n = 0; n < RUNS; n++)
                fours[i][n] =
                    FOUR_OF_A(min(top + warp * ROWS_EACH + i, rows - 1), min(k + n * 128, last));
        FOR_UNROLLED (int i = 0; i < ROWS_EACH; i++)
            FOR_UNROLLED (int n = 0; n < RUNS; n++)
                *(local uint *)(held + (warp * ROWS_EACH + i) * pitch + min(k + n * 128, last)) =
                    fours[i][n];
    }
}

// Weights past the depth are zeros, which cancel whatever local memory holds there.
#define FETCH_WEIGHTS(to, k)                                                                       \
    FOR_UNROLLED (int j = 0; j < BLOCKS; j++)                                                      \
    to[j] = (k) < depth ? *(global const uint4 *)(b + b_lines[j] + (k)) : (uint4)0

kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[MEMORY_BYTES / 16];
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
    int item = get_local_id(0), line = item % 32 / 4, quarter = item % 4;
    int left = item / 32 * 8 * BLOCKS, own = quarter * CHUNK;

    index b_lines[BLOCKS];
    uint4 weights[AHEAD][BLOCKS];
    FOR_UNROLLED (int j = 0; j < BLOCKS; j++)
        b_lines[j] = min(tile.column + left + 8 * j + line, columns - 1) * b_3;
    FOR_UNROLLED (int n = 0; n < AHEAD; n++) FETCH_WEIGHTS(weights[n], n * STEP + own);
    fetch_rows(ARGUMENTS, tile.row, (local uchar *)memory);
    barrier(CLK_LOCAL_MEM_FENCE);

    int sums[HEIGHT / 16][BLOCKS][4] = {0};
    local const uchar *held = (local const uchar *)memory + line * pitch + own;
#pragma unroll 1
    for (int reached = 0; reached < depth; reached += AHEAD * STEP)
        FOR_UNROLLED (int n = 0; n < AHEAD; n++) {
            int k = reached + n * STEP;
            if (k >= depth) continue;
            FOR_UNROLLED (int i = 0; i < HEIGHT / 16; i++) {
                uint4 upper = *(local const uint4 *)(held + 16 * i * pitch + k);
                uint4 lower = *(local const uint4 *)(held + (16 * i + 8) * pitch + k);
                uint first[] = {upper.x, lower.x, upper.y, lower.y};
                uint second[] = {upper.z, lower.z, upper.w, lower.w};
                FOR_UNROLLED (int j = 0; j < BLOCKS; j++) {
                    MMA(sums[i][j], first, weights[n][j].x, weights[n][j].y);
                    MMA(sums[i][j], second, weights[n][j].z, weights[n][j].w);
                }
            }
            FETCH_WEIGHTS(weights[n], k + AHEAD * STEP + own);
        }

    barrier(CLK_LOCAL_MEM_FENCE);
    local int *staged = (local int *)memory;
    FOR_UNROLLED (int i = 0; i < HEIGHT / 8; i++)
        FOR_UNROLLED (int j = 0; j < BLOCKS; j++)
            *(local int2 *)(staged + (8 * i + line) * PITCH(WIDTH) + left + 8 * j + 2 * quarter) =
                (int2)(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_tile(ARGUMENTS, tile, staged, HEIGHT, WIDTH, 32 * WARPS);
}
