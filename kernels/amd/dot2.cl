// gpu/matmul_cooperative.cl by v_dot2_f32_f16, which adds two products of f16 to a sum in f32.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#include "gpu/dot_fragments.cl"

INLINE Sums multiply(Left left, Right right, Sums sum) {
    sum = __builtin_amdgcn_fdot2(as_half2(left.x), as_half2(right.x), sum, false);
    return __builtin_amdgcn_fdot2(as_half2(left.y), as_half2(right.y), sum, false);
}
