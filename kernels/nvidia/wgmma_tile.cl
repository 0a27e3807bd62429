// The end of a product by wgmma, in which each warpgroup has summed 64 rows of a HEIGHT x WIDTH
// tile.
//
// With SPLIT, several work-groups share a tile, each for `span` of the depth. They leave their sums
// in `partials`, and the last to finish adds them up, always in the same order. With IN_PARTS each
// work-group stores its own sums instead.
#include "nvidia/wgmma.cl"

#define ITEMS (2 * HEIGHT)

#if SPLIT
// False for every work-group of a tile but the last to arrive, whose `sums` become the totals.
INLINE bool join_parts(Accumulator *sums, global Accumulator4 *partials, global uint *counters,
                       int parts, local uint *arrivals) {
    int tiles = get_num_groups(0) / parts, tile = get_group_id(0) % tiles, item = get_local_id(0);
    FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
        partials[(get_group_id(0) * (WIDTH / 8) + n) * ITEMS + item] =
            (Accumulator4)(sums[4 * n], sums[4 * n + 1], sums[4 * n + 2], sums[4 * n + 3]);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (item == 0) {
        uint before; // The last arrival wraps the counter back to 0.
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counters + tile), "r"(parts - 1)
                     : "memory");
        *arrivals = before + 1;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (*arrivals != parts) return false;

    FOR_UNROLLED (int n = 0; n < WIDTH / 2; n++) sums[n] = 0;
#pragma unroll 2
    for (int part = 0; part < parts; part++)
        FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++) {
            int x, y, z, w;
            asm volatile(
                "ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
                : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                : "l"(partials + ((part * tiles + tile) * (WIDTH / 8) + n) * ITEMS + item));
            Accumulator4 four = PASTE(as_, Accumulator4)((int4)(x, y, z, w));
            sums[4 * n] += four.x, sums[4 * n + 1] += four.y;
            sums[4 * n + 2] += four.z, sums[4 * n + 3] += four.w;
        }
    return true;
}
#endif

// Runs the epilogue. `staged` has room for the tile, and is overwritten once all work-items are
// here.
INLINE void finish_sums(PARAMETERS, struct tile tile, Accumulator *sums, int parts,
                        local Accumulator *staged) {
#if SPLIT
    if (!join_parts(sums, (global Accumulator4 *)partials, counters, parts, (local uint *)staged))
        return;
#endif
    int warp = get_local_id(0) >> 5, lane = get_local_id(0) & 31;
    barrier(CLK_LOCAL_MEM_FENCE);
    local Accumulator *mine = staged + (warp * 16 + (lane >> 2)) * PITCH(WIDTH) + (lane & 3) * 2;
    FOR_UNROLLED (int n = 0; n < WIDTH / 4; n++)
        *(local Accumulator2 *)(mine + n % 2 * 8 * PITCH(WIDTH) + n / 2 * 8) =
            (Accumulator2)(sums[2 * n], sums[2 * n + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    GROUP_STORES finish_tile(ARGUMENTS, tile, staged, HEIGHT, WIDTH, ITEMS);
}
