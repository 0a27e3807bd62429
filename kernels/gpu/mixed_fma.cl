// gpu/matmul_cooperative.cl in plain OpenCL C. Many GPUs can take the factors of a fused
// multiply-add as f16 and its sum as f32, and then the decoding costs nothing.
#include "gpu/dot_fragments.cl"

INLINE Sums multiply(Left left, Right right, Sums sum) {
    float4 x = f16_decode(4, as_ushort4(left)), y = f16_decode(4, as_ushort4(right));
    return sum + x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
}
