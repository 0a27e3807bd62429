// The end of a product by wgmma, in which each warpgroup has summed 64 rows of a HEIGHT x WIDTH
// tile, over one of SLICES of the depth.
//
// With SPLIT, several work-groups share a tile, each for `span` of the depth. They leave their sums
// in `partials`, and the last to finish adds them up, always in the same order. With IN_PARTS each
// work-group stores its own sums instead.
#include "nvidia/wgmma.cl"

#define ITEMS (2 * HEIGHT) // Of a slice.
#define ALL_ITEMS (SLICES * ITEMS)
#include "nvidia/slices.cl"

#if SPLIT
#define VECTORS_AT_ONCE (OWN_VECTORS < 4 ? OWN_VECTORS : 4)
#define PARTS_AT_ONCE 4

// Leaves the totals of some vectors, from number `first` on, in the first slice. The parts lie
// `apart`, and have only `own_rows`.
INLINE void add_parts(local Accumulator *staged, global const Accumulator4 *partials, int apart,
                      int parts, int own_rows, int first) {
    Accumulator4 totals[VECTORS_AT_ONCE];
    FOR_UNROLLED (int n = 0; n < VECTORS_AT_ONCE; n++) totals[n] = 0;
#pragma unroll 1
    for (int done = 0; done < parts; done += PARTS_AT_ONCE) {
        int4 loaded[PARTS_AT_ONCE][VECTORS_AT_ONCE];
        FOR_UNROLLED (int i = 0; i < PARTS_AT_ONCE; i++)
            FOR_UNROLLED (int n = 0; n < VECTORS_AT_ONCE; n++) {
                int x = 0, y = 0, z = 0, w = 0;
                asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; "
                             "@p ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4]; }"
                             : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
                             : "l"(partials + (done + i) * apart + VECTOR_NUMBER(first + n)),
                               "r"((uint)(done + i < parts && VECTOR_ROW(first + n) < own_rows)));
                loaded[i][n] = (int4)(x, y, z, w);
            }
        ISSUE_LOADS;
        FOR_UNROLLED (int i = 0; i < PARTS_AT_ONCE; i++)
            FOR_UNROLLED (int n = 0; n < VECTORS_AT_ONCE; n++)
                totals[n] += PASTE(as_, Accumulator4)(loaded[i][n]);
    }
    FOR_UNROLLED (int n = 0; n < VECTORS_AT_ONCE; n++)
        if (VECTOR_ROW(first + n) < own_rows) STAGED_VECTOR(0, first + n) = totals[n];
}

// False for every work-group of a tile but the last to arrive, whose first slice becomes the
// totals.
INLINE bool join_parts(local Accumulator *staged, global Accumulator4 *partials,
                       global uint *counters, int parts, int own_rows) {
    int tiles = get_num_groups(0) / parts, tile = get_group_id(0) % tiles;
    local uint *arrivals = (local uint *)(staged + WIDTH); // In the padding of the first row.
    FOR_UNROLLED (int n = 0; n < OWN_VECTORS; n++)
        if (VECTOR_ROW(n) < own_rows)
            partials[get_group_id(0) * TILE_VECTORS + VECTOR_NUMBER(n)] = sum_of_slices(staged, n);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint before; // The last arrival wraps the counter back to 0.
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counters + tile), "r"(parts - 1)
                     : "memory");
        *arrivals = before + 1;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (*arrivals != parts) return false;

#pragma unroll 1
    for (int n = 0; n < OWN_VECTORS; n += VECTORS_AT_ONCE)
        add_parts(staged, partials + tile * TILE_VECTORS, tiles * TILE_VECTORS, parts, own_rows, n);
    barrier(CLK_LOCAL_MEM_FENCE);
    return true;
}
#endif

// Runs the epilogue. `staged` has room for a tile of each slice, and is overwritten once all
// work-items are here.
INLINE void finish_sums(PARAMETERS, struct tile tile, Accumulator *sums, int parts,
                        local Accumulator *staged) {
    int warp = get_local_id(0) >> 5, lane = get_local_id(0) & 31;
    barrier(CLK_LOCAL_MEM_FENCE);
    local Accumulator *mine = staged + (warp * 16 + (lane >> 2)) * PITCH(WIDTH) + (lane & 3) * 2;
    FOR_UNROLLED (int n = 0; n < WIDTH / 4; n++)
        *(local Accumulator2 *)(mine + n % 2 * 8 * PITCH(WIDTH) + n / 2 * 8) =
            (Accumulator2)(sums[2 * n], sums[2 * n + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
#if SPLIT
    if (!join_parts(staged, (global Accumulator4 *)partials, counters, parts,
                    min(rows - tile.row, (index)HEIGHT)))
        return;
#else
    add_slices(staged);
#endif
    GROUP_STORES finish_tile(ARGUMENTS, tile, staged, HEIGHT, WIDTH, ALL_ITEMS);
}
