// The subgroup shuffle of NVIDIA's GPUs, which their OpenCL offers only as inline PTX.
#define SUBGROUP_SIZE 32
#define SUBGROUP_ID (get_local_id(0) / 32)

// Returns the `bits` of the work-item whose place in the warp is this one's XOR `apart`.
INLINE uint shuffle_xor(uint bits, int apart) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(bits) : "r"(apart));
    return bits;
}

// The assembler would move each load down to its first use, where it then waits alone. Loads stay
// ahead of ISSUE_LOADS, and so are under way together.
#define ISSUE_LOADS asm volatile("bar.warp.sync -1;" ::: "memory")
