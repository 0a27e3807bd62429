// Products on NVIDIA's tensor cores in which b goes straight from global memory to registers, as
// mma's left operand. Eight rows of a are its right one.
//
// A warp takes COLUMNS columns, and goes through the depth in steps. In a step, a work-item holds a
// slab of b: PIECES pieces of eight depths, for each of LINES columns. mma sums over the pieces of
// four neighbouring work-items, and does not mind which depths those are as long as a and b agree.
// So each kind of slab chooses the depths that it reads best.
#include "nvidia/tensor_cores.cl"

#define LINES (COLUMNS / 8)
#define PIECES 4
#define STEP (4 * PIECES * 8)
#define IS_IN_DEPTH(k) (WHOLE_STEPS || (k) < depth)

// The assembler would move each load down to its first use, where it then waits alone. These loads
// stay ahead of ISSUE_LOADS, and so are under way together.
#define ISSUE_LOADS asm volatile("bar.warp.sync -1;" ::: "memory")

INLINE uint load4(global const void *at) {
    uint bits;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(bits) : "l"(at));
    return bits;
}

INLINE uint2 load8(global const void *at) {
    uint2 bits;
    asm volatile("ld.global.v2.u32 {%0,%1}, [%2];" : "=r"(bits.x), "=r"(bits.y) : "l"(at));
    return bits;
}

#define DEFINE_LOAD16(name, hint)                                                                  \
    INLINE uint4 name(global const void *at) {                                                     \
        uint4 bits;                                                                                \
        asm volatile("ld.global" hint ".v4.u32 {%0,%1,%2,%3}, [%4];"                               \
                     : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)                      \
                     : "l"(at));                                                                   \
        return bits;                                                                               \
    }

DEFINE_LOAD16(load16, "")
// Weights are read once, and would only push a out of the first-level cache.
DEFINE_LOAD16(stream16, ".L1::no_allocate")

#define COMPONENT(vector, n)                                                                       \
    ((n) == 0 ? (vector).x : (n) == 1 ? (vector).y : (n) == 2 ? (vector).z : (vector).w)

INLINE void prefetch_to_l2(global const void *at) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

#ifdef BITS
#include "nvidia/block_slabs.cl"
#else
#include "nvidia/plain_slabs.cl"
#endif

typedef float Sums[LINES / 2][4]; // Of eight rows.

typedef uint Operand[2][4]; // A piece of two lines, as mma takes it.

INLINE void decode_piece(Operand *operands, const struct slab *slab, int piece) {
    FOR_UNROLLED (int n = 0; n < 4 * LINES; n++) {
        int line = n / 4, pair = n % 4;
        operands[line / 2][pair / 2][pair % 2 * 2 + line % 2] = pair_of(slab, line, piece, pair);
    }
}

INLINE void multiply_piece(float (*sums)[4], Operand *operands, uint4 x) {
    FOR_UNROLLED (int j = 0; j < LINES / 2; j++) MMA(sums[j], operands[j][0], x.x, x.y);
    FOR_UNROLLED (int j = 0; j < LINES / 2; j++) MMA(sums[j], operands[j][1], x.z, x.w);
}

// The work-item's sum for its line, and for the row 2 * quarter + n of eight.
#define SUM_OF(sums, n, line) (sums)[(line) / 2][(line) % 2 * 2 + (n)]
