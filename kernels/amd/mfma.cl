// gpu/matmul_cooperative.cl by the MFMA of CDNA. Each quarter of a wavefront of 64 holds a quarter
// of the depth of each operand, and gets four consecutive rows of the sums.
#include "amd/fragments.cl"

#define SUM_ROW(lane, n) ((lane) / 16 * 4 + (n))
#define multiply(left, right, sums)                                                                \
    __builtin_amdgcn_mfma_f32_16x16x16f16(left, right, sums, 0, 0, 0)

typedef half4 Left, Right;
typedef float4 Sums;

INLINE Left load_left(local const ushort *at, int pitch, int lane) {
    at += lane / 32 * pitch + lane % 16 * SLICE + lane / 16 % 2 * 4;
    return as_half4(*(local const uint2 *)at);
}
