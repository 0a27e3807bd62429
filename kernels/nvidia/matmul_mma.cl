// A product on NVIDIA's tensor cores, from sm_80 on. Four warps compute a 128 x 128 tile, and the
// depth advances by 64 bytes through three stages of local memory.
#include "nvidia/tensor_cores.cl"

#define STEP (4 * CHUNK)
#define STAGES 3
#define STAGE_BYTES 16384
#define B_OFFSET 8192

// Where a row's 16-byte chunk lies, permuted so that ldmatrix meets no bank conflict.
INLINE uint swizzle(int row, int chunk) { return row * 64 + ((chunk ^ ((row >> 1) & 3)) << 4); }

#define FETCH(step)                                                                                \
    FOR_UNROLLED (int i = 0; i < 4; i++) {                                                         \
        int line = (item >> 2) + 32 * i;                                                           \
        uint to = base + (step) % STAGES * STAGE_BYTES + swizzle(line, item & 3);                  \
        index k = (step)*STEP + (item & 3) * CHUNK;                                                \
        copy_left(to, lines[i].at + tap.at, k < depth && line < rows - tile.row,                   \
                  IS_INSIDE(lines[i], tap));                                                       \
        copy16(to + B_OFFSET, b, b_lines[i] + k, k < depth && line < columns - tile.column);       \
    }                                                                                              \
    ADVANCE(tap, STEP);                                                                            \
    COMMIT_COPIES

kernel __attribute__((reqd_work_group_size(128, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[STAGES * STAGE_BYTES / 16];
    uint base = (uint)(size_t)memory;
    int item = get_local_id(0), warp = item >> 5, lane = item & 31;
    int warp_row = (warp >> 1) * 64, warp_column = (warp & 1) * 64;
    struct tile tile = find_tile(rows, columns, 128, 128);
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);

    struct cursor lines[4];
    index b_lines[4];
    FOR_UNROLLED (int i = 0; i < 4; i++) {
        lines[i] = LINE_AT(min(tile.row + (item >> 2) + 32 * i, rows - 1));
        b_lines[i] = min(tile.column + (item >> 2) + 32 * i, columns - 1) * b_3;
    }
    struct cursor tap;
    START_AT(tap, (item & 3) * CHUNK);

    Accumulator sums[4][8][4] = {0};
    FETCH(0);
    FETCH(1);
    for (int step = 0; step < CEIL_DIV(depth, STEP); step++) {
        AWAIT_COPIES(1);
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(step + 2);

        uint stage = base + step % STAGES * STAGE_BYTES;
        FOR_UNROLLED (int k = 0; k < 2; k++) {
            uint firsts[4][4], seconds[4][4];
            FOR_UNROLLED (int i = 0; i < 4; i++) {
                int row = warp_row + i * 16 + (lane & 15);
                int column = warp_column + i * 16 + (lane & 7) + (lane >> 4) * 8;
                LDMATRIX(firsts[i], stage + swizzle(row, k * 2 + (lane >> 4)), "");
                LDMATRIX(seconds[i], stage + B_OFFSET + swizzle(column, k * 2 + (lane >> 3 & 1)),
                         "");
            }
            FOR_UNROLLED (int i = 0; i < 4; i++)
                FOR_UNROLLED (int j = 0; j < 8; j++)
                    MMA(sums[i][j], firsts[i], seconds[j / 2][j % 2 * 2],
                        seconds[j / 2][j % 2 * 2 + 1]);
        }
    }
    AWAIT_COPIES(0);

    // Local memory has room for half of the tile's sums at a time.
    local Accumulator *staged = (local Accumulator *)memory;
#pragma unroll 1
    for (int half_row = 0; half_row < 128; half_row += 64, tile.row += 64) {
        barrier(CLK_LOCAL_MEM_FENCE);
        local Accumulator *mine = staged + (lane >> 2) * PITCH(128) + warp_column + (lane & 3) * 2;
        if (warp_row == half_row) {
            FOR_UNROLLED (int n = 0; n < 64; n++) {
                int i = n / 16, j = n / 2 % 8, lower = n % 2;
                *(local Accumulator2 *)(mine + (i * 16 + lower * 8) * PITCH(128) + j * 8) =
                    (Accumulator2)(sums[i][j][2 * lower], sums[i][j][2 * lower + 1]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        finish_tile(ARGUMENTS, tile, staged, 64, 128, 128);
    }
}
