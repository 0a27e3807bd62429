// The subgroup shuffle of NVIDIA's GPUs, which their OpenCL offers only as inline PTX.

// Returns the `bits` of the work-item whose place in the warp is this one's XOR `apart`.
INLINE uint shuffle_xor(uint bits, int apart) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(bits) : "r"(apart));
    return bits;
}
