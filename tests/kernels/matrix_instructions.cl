// Emulates Intel's and AMD's matrix instructions. It is spliced in between the file of an
// instruction and gpu/matmul_cooperative.cl.
//
// A work-item runs the kernel's own loads on behalf of the other lanes, and so knows their
// registers. What the instruction makes of those registers is taken from its specification:
// cl_intel_subgroup_matrix_multiply_accumulate, and the manuals of RDNA 3, RDNA 4 and CDNA 2.

// Element n of a lane's result is at[lane + n * the subgroup's size].
#define DEALT(at, n) (at)[lane + n * SUBGROUP]
#define BLOCK_READ(Eight, at)                                                                      \
    (Eight)(DEALT(at, 0), DEALT(at, 1), DEALT(at, 2), DEALT(at, 3), DEALT(at, 4), DEALT(at, 5),    \
            DEALT(at, 6), DEALT(at, 7))
#define intel_sub_group_block_read8(at) BLOCK_READ(uint8, at)
#define intel_sub_group_block_read_us8(at) BLOCK_READ(ushort8, at)

// Element n of the f16 in a lane's registers. `at.x` is the fragment's place, and `at.y` the pitch.
#define DEFINE_HELD(name, Fragment, load)                                                          \
    static float name(local const ushort *memory, int2 at, int lane, int n) {                      \
        Fragment registers = load(memory + at.x, at.y, lane);                                      \
        return ((half *)&registers)[n];                                                            \
    }
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
DEFINE_HELD(held_of_left, Left, load_left)
DEFINE_HELD(held_of_right, Right, load_right)
#define A(lane, n) held_of_left(memory, a, lane, n)
#define B(lane, n) held_of_right(memory, b, lane, n)

// A lane's sum n is D[i][j]. ROW is i, and TERM is A[i][k] * B[k][j].
#define EMULATE(name, ROW, TERM)                                                                   \
    static __attribute__((noinline))                                                               \
    Sums emulated_##name(local const ushort *memory, int2 a, int2 b, Sums d, int lane) {           \
        _Pragma("nounroll") for (int n = 0; n < vec_step(Sums); n++)                               \
            _Pragma("nounroll") for (int k = 0, i = ROW, j = lane % 16; k < 16;                    \
                                     k++)((float *)&d)[n] += TERM;                                 \
        return d;                                                                                  \
    }

EMULATE(xmx, n, (SUBGROUP == 8 ? A(k / 2, 2 * i + k % 2) : A(k, i)) * B(j, k))
// The two halves of the wavefront must hold equal operands, so each reads the other's.
EMULATE(rdna3, 2 * n + lane / 16, A((~lane & 16) + i, k) * B(lane ^ 16, k))
EMULATE(rdna4, lane / 16 * 8 + n,
        A(k / 4 % 2 * 16 + i, k / 8 * 4 + k % 4) * B(k / 4 % 2 * 16 + j, k / 8 * 4 + k % 4))
EMULATE(mfma, lane / 16 * 4 + n, A(k / 4 * 16 + i, k % 4) * B(k / 4 * 16 + j, k % 4))

#define intel_sub_group_f16_f16_matrix_mad_k16(...) emulated_xmx(lefts, __VA_ARGS__, lane)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(...) emulated_rdna3(lefts, __VA_ARGS__, lane)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(...)                                      \
    emulated_rdna4(lefts, __VA_ARGS__, lane)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, d, ...) emulated_mfma(lefts, a, b, d, lane)

// From here on a fragment of an operand is only its place.
#undef load_left
#undef load_right
#undef KERNEL_ATTRIBUTES
#define Left int2
#define Right int2
#define load_left(at, pitch, lane) (int2)((int)((at)-lefts), pitch)
#define load_right load_left
#define KERNEL_ATTRIBUTES
