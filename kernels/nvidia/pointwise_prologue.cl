// With HAS_PROLOGUE, a product's left operand is not in memory, and the generated function
// `prologue` computes four of its elements at a time. See passes/prologues.c. This follows
// tensor_cores.cl.

INLINE uint pack_pair(float low, float high) {
    uint pair;
    asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

#if HAS_PROLOGUE && !PROLOGUE_REDUCES
// The chunk at depth k of a row, or zeros if it is not `real`. No load waits behind a branch.
INLINE void compute_chunk(PARAMETERS, uint *chunk, index row, index k, bool real) {
    FOR_UNROLLED (int i = 0; i < 2; i++) {
        float4 values = prologue(ARGUMENTS, row, (real ? k : 0) + 4 * i, 4);
        uint mask = real ? ~0u : 0;
        chunk[2 * i] = pack_pair(values.x, values.y) & mask;
        chunk[2 * i + 1] = pack_pair(values.z, values.w) & mask;
    }
}
#endif
