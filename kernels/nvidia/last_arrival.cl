// For work-groups that each leave a part of a result in global memory, of which the last to finish
// joins the parts.

// Whether this work-group is the last of `count` to arrive. It then sees all that the others wrote,
// if it reads by load_fresh. `counter` starts and ends at 0.
INLINE bool arrives_last(global uint *counter, int count, local uint *arrivals) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint before;
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(count - 1)
                     : "memory");
        *arrivals = before + 1;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *arrivals == count;
}

// Passes by the first-level cache.
INLINE float4 load_fresh(global const float4 *at) {
    float4 four;
    asm volatile("ld.global.cg.v4.f32 {%0,%1,%2,%3}, [%4];"
                 : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                 : "l"(at));
    return four;
}
