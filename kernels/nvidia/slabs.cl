// Products on NVIDIA's tensor cores in which b goes straight from global memory to registers, as
// mma's left operand. Eight rows of a are its right one.
//
// A warp takes COLUMNS columns, and goes through the depth in steps. In a step, a work-item holds a
// slab of b: PIECES pieces of eight depths, for each of LINES columns. mma sums over the pieces of
// four neighbouring work-items, and does not mind which depths those are as long as a and b agree.
// So each kind of slab chooses the depths that it reads best.
#include "nvidia/tensor_cores.cl"

#define LINES (COLUMNS / 8)
#define EIGHTS CEIL_DIV(ROWS, 8)
#define PIECES 4
#define STEP (4 * PIECES * 8)
#define IS_IN_DEPTH(k) (WHOLE_STEPS || (k) < depth)

// As ISSUE_LOADS, whose barrier the assembler drops where it finds that a warp cannot have
// diverged. It cannot drop this loop, which never repeats.
#define FENCE_LOADS                                                                                \
    asm volatile("{ .reg .pred p; .reg .b32 lanes;\n"                                              \
                 "again: activemask.b32 lanes; setp.eq.u32 p, lanes, 0; @p bra again; }" ::        \
                     : "memory")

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

INLINE uint4 load16(global const void *at) {
    uint4 bits;
    asm volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(at));
    return bits;
}

// Weights would only push a out of the first-level cache. EVICTION is their priority in the second,
// which fetches their whole line at once.
INLINE uint4 stream16(global const void *at) {
    ulong policy;
    asm("createpolicy.fractional.L2::" EVICTION ".b64 %0, 1.0;" : "=l"(policy));
    uint4 bits;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(at), "l"(policy));
    return bits;
}

#define COMPONENT(vector, n)                                                                       \
    ((n) == 0 ? (vector).x : (n) == 1 ? (vector).y : (n) == 2 ? (vector).z : (vector).w)

#ifdef BITS
#include "nvidia/block_slabs.cl"
#else
#include "nvidia/plain_slabs.cl"
#endif

typedef float Sums[LINES / 2][4]; // Of eight rows.

typedef uint Operand[2][4]; // A piece of two lines, as mma takes it.

#define PAIR_IN(operands, line, pair) operands[(line) / 2][(pair) / 2][(pair) % 2 * 2 + (line) % 2]

INLINE void decode_piece(Operand *operands, const struct slab *slab, int piece) {
    FOR_UNROLLED (int n = 0; n < 4 * LINES; n++)
        PAIR_IN(operands, n / 4, n % 4) = pair_of(slab, n / 4, piece, n % 4);
}

INLINE void multiply_piece(float (*sums)[4], Operand *operands, uint4 x) {
    FOR_UNROLLED (int j = 0; j < LINES / 2; j++) MMA(sums[j], operands[j][0], x.x, x.y);
    FOR_UNROLLED (int j = 0; j < LINES / 2; j++) MMA(sums[j], operands[j][1], x.z, x.w);
}

// The work-item's sum for its line, and for the row 2 * quarter + n of eight.
#define SUM_OF(sums, n, line) (sums)[(line) / 2][(line) % 2 * 2 + (n)]

#if HAS_PROLOGUE
typedef local const ushort *Rows;
#else
typedef global const ushort *Rows;
#endif

// With both sub-blocks and offsets, pair_of can round a tiny weight to 0 or past it. That decides
// what an infinity in x makes. So a warp whose sums are not all finite computes them again, for the
// rows from `top` on and its steps from `step` up to `end`.
INLINE void mend_sums(PARAMETERS, Sums *sums, Rows x, index top, index left, index step, index end,
                      int stride) {
#if SUB_BLOCKS && OFFSETS
    float zero = 0;
    FOR_UNROLLED (int n = 0; n < EIGHTS * 2 * LINES; n++) zero += 0 * ((float *)sums)[n];
    uint lanes;
    asm("{ .reg .pred p; setp.nan.f32 p, %1, %1; vote.sync.ballot.b32 %0, p, -1; }"
        : "=r"(lanes)
        : "f"(zero));
    if (__builtin_expect(!lanes, 1)) return;

    int eighth = get_local_id(0) % 32 / 4, quarter = get_local_id(0) % 4;
    FOR_UNROLLED (int n = 0; n < EIGHTS * 2 * LINES; n++) ((float *)sums)[n] = 0;
#pragma unroll 1
    for (uint n = 0; step < end; n++, step += n % PIECES ? 0 : stride) {
        index k = step * STEP + DEPTH_OF_PIECE(quarter, n % PIECES);
        Operand operands[LINES / 2];
        FOR_UNROLLED (int pair = 0; pair < 4; pair++) {
            uint4 pairs = exact_pairs(ARGUMENTS, left, eighth, k + 2 * pair);
            FOR_UNROLLED (int line = 0; line < LINES; line++)
                PAIR_IN(operands, line, pair) = COMPONENT(pairs, line);
        }
        FOR_UNROLLED (int i = 0; i < EIGHTS; i++) {
            Rows row = x + min(top + 8 * i + eighth, rows - 1) * a_3;
            multiply_piece(sums[i], operands, as_uint4(vload8(0, row + k)));
        }
    }
#endif
}
