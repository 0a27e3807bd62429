// A product on NVIDIA's tensor cores, from sm_80 on. Four warps compute a 128 x 128 tile, and the
// depth advances by 32 through three stages of local memory.
#include "tensor_cores.cl"

#define STAGES 3
#define STAGE_BYTES 16384
#define B_OFFSET 8192

// Where a row's 16-byte chunk lies, permuted so that ldmatrix meets no bank conflict.
INLINE uint swizzle(int row, int chunk) { return row * 64 + ((chunk ^ ((row >> 1) & 3)) << 4); }

#define FETCH(step)                                                                                \
    UNROLL for (int i = 0; i < 4; i++) {                                                           \
        int row = (item >> 2) + 32 * i;                                                            \
        uint to = base + (step) % STAGES * STAGE_BYTES + swizzle(row, item & 3);                   \
        index k = (step)*32 + (item & 3) * 8;                                                      \
        copy16(to, a + min(tile.row + row, rows - 1) * a_3, k, depth);                             \
        copy16(to + B_OFFSET, b + min(tile.column + row, columns - 1) * b_3, k, depth);            \
    }                                                                                              \
    asm volatile("cp.async.commit_group;")

#define LDMATRIX(r, address)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"                   \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                                  \
                 : "r"(address))

#define MMA(d, a, b0, b1)                                                                          \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND "." OPERAND ".f32 "              \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                           \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

kernel __attribute__((reqd_work_group_size(128, 1, 1))) void run(PARAMETERS) {
    LOCATE_BUFFERS
    local uint4 memory[STAGES * STAGE_BYTES / 16];
    uint base = (uint)(size_t)memory;
    int item = get_local_id(0), warp = item >> 5, lane = item & 31;
    int warp_row = (warp >> 1) * 64, warp_column = (warp & 1) * 64;
    struct tile tile = find_tile(rows, columns, 128, 128);
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);

    float sums[4][8][4] = {0};
    FETCH(0);
    FETCH(1);
    for (int step = 0; step < CEIL_DIV(depth, 32); step++) {
        asm volatile("cp.async.wait_group 1;");
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(step + 2);

        uint stage = base + step % STAGES * STAGE_BYTES;
        UNROLL for (int k = 0; k < 2; k++) {
            uint left[4][4], right[4][4];
            UNROLL for (int i = 0; i < 4; i++) {
                int row = warp_row + i * 16 + (lane & 15);
                int column = warp_column + i * 16 + (lane & 7) + (lane >> 4) * 8;
                LDMATRIX(left[i], stage + swizzle(row, k * 2 + (lane >> 4)));
                LDMATRIX(right[i], stage + B_OFFSET + swizzle(column, k * 2 + (lane >> 3 & 1)));
            }
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < 8; j++)
                    MMA(sums[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
        }
    }
    asm volatile("cp.async.wait_group 0;");

    // Local memory has room for half of the tile's sums at a time.
    local float *staged = (local float *)memory;
    _Pragma("unroll 1") for (int top = 0; top < 128; top += 64, tile.row += 64) {
        barrier(CLK_LOCAL_MEM_FENCE);
        local float *mine = staged + (lane >> 2) * PITCH(128) + warp_column + (lane & 3) * 2;
        if (warp_row == top) {
            UNROLL for (int n = 0; n < 64; n++) {
                int i = n / 16, j = n / 2 % 8, lower = n % 2;
                *(local float2 *)(mine + (i * 16 + lower * 8) * PITCH(128) + j * 8) =
                    (float2)(sums[i][j][2 * lower], sums[i][j][2 * lower + 1]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        finish_rows(ARGUMENTS, tile, staged, 64, 128);
    }
}
