// A shallow or narrow product by mma.sync. Each warp works alone on 32 rows and WIDTH columns. It
// loads its fragments straight from global memory, and runs the epilogue on its own registers.
//
// The order of the depth within a step is free if both operands agree, so a work-item takes eight
// neighbouring elements of each of its lines. The order of the columns is free too, and is chosen
// so that a work-item ends up with four neighbouring sums.
//
// With GATHERS, a may have any type and layout, and is read an element at a time.
#include "nvidia/tensor_cores.cl"

#define ITEMS 128
#define STEP 32

// Divides a number below 2^15 by multiplying.
#define QUOTIENT(number, divisor) mul_hi(2 * (uint)(number), divisor##_inverse)

INLINE struct cursor tap_at(PARAMETERS, int k) {
#if WINDOWS
    int pixel = QUOTIENT(k, channels), line = QUOTIENT(pixel, window_width);
    int y = line * dilation_y, x = (pixel - line * window_width) * dilation_x;
    struct cursor tap = {y * a_2 + x * a_3 + (k - pixel * channels) * (GATHERS ? a_4 : 1), y, x, 0};
#else
    struct cursor tap = {k * (GATHERS ? a_4 : 1), 0, 0, 0};
#endif
    return tap;
}

// Eight elements, or zeros if they are not `real`. The address is then not read.
INLINE void load_run(uint *run, global const void *at, bool real) {
    run[0] = run[1] = run[2] = run[3] = 0;
    asm("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4]; }"
        : "+r"(run[0]), "+r"(run[1]), "+r"(run[2]), "+r"(run[3])
        : "l"(at), "r"((uint)real));
}

INLINE void load_lines(PARAMETERS, uint runs[4][4], const struct cursor *lines, int k) {
#if GATHERS
    FOR_UNROLLED (int pair = 0; pair < 4; pair++) {
        float values[4][2];
        FOR_UNROLLED (int j = 0; j < 2; j++) {
            struct cursor tap = tap_at(ARGUMENTS, k + 2 * pair + j);
            FOR_UNROLLED (int i = 0; i < 4; i++) {
                bool real = (k + 2 * pair + j < depth) & IS_INSIDE(lines[i], tap);
                values[i][j] = real ? PASTE(read_, TYPE_a)(a + lines[i].at + tap.at) : 0;
            }
        }
        FOR_UNROLLED (int i = 0; i < 4; i++)
            asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;"
                : "=r"(runs[i][pair])
                : "f"(values[i][1]), "f"(values[i][0]));
    }
#else
    struct cursor tap = tap_at(ARGUMENTS, k);
    FOR_UNROLLED (int i = 0; i < 4; i++)
        load_run(runs[i], a + (lines[i].at + tap.at), (k < depth) & IS_INSIDE(lines[i], tap));
#endif
}

// Rows and columns past the end repeat the last ones, and are stored again. So the epilogue has no
// branch for its loads to wait behind.
#define ROW(i) min(first_row + 8 * (i), rows - 1)
#if COMPUTES_VECTORS
#define COLUMN(run, j) (min(first_column + 4 * (run), columns - 4) + (j))
#else
#define COLUMN(run, j) min(first_column + 4 * (run) + (j), columns - 1)
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    int line = get_local_id(0) % 32 / 4, place = get_local_id(0) % 4;
    index warp = GROUP_ID * (ITEMS / 32) + get_local_id(0) / 32, blocks = CEIL_DIV(columns, WIDTH);
    index batch = warp / blocks % batches, first_row = warp / blocks / batches * 32;
    index first_column = warp % blocks * WIDTH;
    if (first_row >= rows) return;
    first_row += line;
    if (batches > 1) a += MATRIX(a, batch), b += MATRIX(b, batch);

    struct cursor lines[4];
    index b_lines[WIDTH / 8];
    float sums[2][WIDTH / 8][4] = {0};
    FOR_UNROLLED (int i = 0; i < 4; i++) lines[i] = LINE_AT(ROW(i));
    FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
        b_lines[n] = COLUMN(n / 2 * 4 + line / 2, n % 2 * 2 + line % 2) * b_3;

#pragma unroll 1
    for (int done = 0; done < depth; done += STEP) {
        int k = done + 8 * place;
        uint firsts[4][4], seconds[WIDTH / 8][4];
        load_lines(ARGUMENTS, firsts, lines, k);
        FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
            load_run(seconds[n], b + (b_lines[n] + k), k < depth);
        FOR_UNROLLED (int j = 0; j < 4; j += 2)
            FOR_UNROLLED (int m = 0; m < 2; m++) {
                uint fragment[4] = {firsts[2 * m][j], firsts[2 * m + 1][j], firsts[2 * m][j + 1],
                                    firsts[2 * m + 1][j + 1]};
                FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
                    MMA(sums[m][n], fragment, seconds[n][j], seconds[n][j + 1]);
            }
    }

    FOR_UNROLLED (int i = 0; i < 4; i++)
        FOR_UNROLLED (int n = 0; n < WIDTH / 8; n += 2) {
            const float *low = sums[i / 2][n] + i % 2 * 2, *high = sums[i / 2][n + 1] + i % 2 * 2;
#if COMPUTES_VECTORS
            compute(ARGUMENTS, batch, ROW(i), COLUMN(2 * n + place, 0), 4,
                    (float4)(low[0], low[1], high[0], high[1]));
#else
            FOR_UNROLLED (int j = 0; j < 4; j++)
                compute(ARGUMENTS, batch, ROW(i), COLUMN(2 * n + place, j), 1,
                        j < 2 ? low[j] : high[j - 2]);
#endif
        }
}
