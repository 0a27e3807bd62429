// gpu/matmul_cooperative.cl by the WMMA of RDNA 4. Each half of a wavefront of 32 holds half of the
// depth of each operand, and gets eight consecutive rows of the sums.
#include "amd/fragments.cl"

#define SUM_ROW(lane, n) ((lane) / 16 * 8 + (n))
#define multiply __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12

typedef half8 Left, Right;
typedef float8 Sums;

INLINE Left load_left(local const ushort *at, int pitch, int lane) {
    return as_half8(*(local const uint4 *)(at + lane / 16 * pitch + lane % 16 * SLICE));
}
