// Operands of mma.sync that go straight from global memory to registers. A warp takes LINES times 8
// rows of a, and each step is 32 deep.
//
// The order of the depth within a step is free if both operands agree, so a work-item takes a chunk
// of eight neighbouring elements from each of its lines. With GATHERS, a may have any type and
// layout, and is read an element at a time.
#include "nvidia/tensor_cores.cl"

#include "nvidia/pointwise_prologue.cl"

#define STEP 32

// Divides a number below 2^15 by multiplying.
#define QUOTIENT(number, divisor) mul_hi(2 * (uint)(number), divisor##_inverse)

#if HAS_PROLOGUE
#undef LINE_AT
#define LINE_AT(row) ((struct cursor){row, 0, 0, 0})
#endif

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

// Gives zeros if the chunk is not `real`. The address is then not read.
INLINE void load_chunk(uint *chunk, global const void *at, bool real) {
    chunk[0] = chunk[1] = chunk[2] = chunk[3] = 0;
    asm("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4]; }"
        : "+r"(chunk[0]), "+r"(chunk[1]), "+r"(chunk[2]), "+r"(chunk[3])
        : "l"(at), "r"((uint)real));
}

INLINE void load_lines(PARAMETERS, uint chunks[LINES][4], const struct cursor *lines, int k) {
#if HAS_PROLOGUE && !PROLOGUE_REDUCES
    FOR_UNROLLED (int i = 0; i < LINES; i++)
        compute_chunk(ARGUMENTS, chunks[i], lines[i].at, k, k < depth);
#elif GATHERS
    FOR_UNROLLED (int pair = 0; pair < 4; pair++) {
        float values[LINES][2];
        FOR_UNROLLED (int j = 0; j < 2; j++) {
            struct cursor tap = tap_at(ARGUMENTS, k + 2 * pair + j);
            FOR_UNROLLED (int i = 0; i < LINES; i++) {
                bool real = (k + 2 * pair + j < depth) & IS_INSIDE(lines[i], tap);
                values[i][j] = real ? PASTE(read_, TYPE_a)(a + lines[i].at + tap.at) : 0;
            }
        }
        FOR_UNROLLED (int i = 0; i < LINES; i++)
            chunks[i][pair] = pack_pair(values[i][0], values[i][1]);
    }
#else
    struct cursor tap = tap_at(ARGUMENTS, k);
    FOR_UNROLLED (int i = 0; i < LINES; i++)
        load_chunk(chunks[i], a + (lines[i].at + tap.at), (k < depth) & IS_INSIDE(lines[i], tap));
#endif
}

// Adds a step's products to sums[LINES / 2][blocks][4]. A block is eight columns.
#define MULTIPLY_STEP(sums, firsts, seconds, blocks)                                               \
    FOR_UNROLLED (int j_ = 0; j_ < 4; j_ += 2)                                                     \
        FOR_UNROLLED (int i_ = 0; i_ < LINES; i_ += 2) {                                           \
            uint fragment[4] = {firsts[i_][j_], firsts[i_ + 1][j_], firsts[i_][j_ + 1],            \
                                firsts[i_ + 1][j_ + 1]};                                           \
            FOR_UNROLLED (int n_ = 0; n_ < blocks; n_++)                                           \
                MMA(sums[i_ / 2][n_], fragment, seconds[n_][j_], seconds[n_][j_ + 1]);             \
        }
