// gpu/matmul_cooperative.cl by the WMMA of RDNA 3. Both halves of a wavefront of 32 hold the whole
// of each operand. The lower half gets the even rows of the sums, and the upper half the odd rows.
#include "amd/fragments.cl"

#define SUM_ROW(lane, n) (2 * (n) + (lane) / 16)
#define multiply __builtin_amdgcn_wmma_f32_16x16x16_f16_w32

typedef half16 Left, Right;
typedef float8 Sums;

INLINE Left load_left(local const ushort *at, int pitch, int lane) {
    at += lane % 16 * SLICE;
    return as_half16((uint8)(*(local const uint4 *)at, *(local const uint4 *)(at + pitch)));
}
