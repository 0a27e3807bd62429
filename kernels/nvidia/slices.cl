// Sliced-K: a work-group of ALL_ITEMS work-items takes the depth of its tile in SLICES, and leaves
// the sums of each slice in local memory, one HEIGHT x WIDTH tile after the other. This follows
// tensor_cores.cl.

// Each work-item takes some vectors of four sums.
#define TILE_VECTORS (HEIGHT * WIDTH / 4)
#define OWN_VECTORS CEIL_DIV(TILE_VECTORS, ALL_ITEMS)
#define VECTOR_NUMBER(n) ((uint)get_local_id(0) + (n)*ALL_ITEMS)
#define VECTOR_ROW(n) (VECTOR_NUMBER(n) / (WIDTH / 4))
#define HAS_VECTOR(n) (TILE_VECTORS % ALL_ITEMS == 0 || VECTOR_NUMBER(n) < TILE_VECTORS)
#define STAGED_VECTOR(slice, n)                                                                    \
    ((local Accumulator4 *)(staged + ((slice)*HEIGHT + VECTOR_ROW(n)) *                            \
                                         PITCH(WIDTH)))[VECTOR_NUMBER(n) % (WIDTH / 4)]

INLINE Accumulator4 sum_of_slices(local Accumulator *staged, int n) {
    Accumulator4 sum = STAGED_VECTOR(0, n);
    FOR_UNROLLED (int slice = 1; slice < SLICES; slice++) sum += STAGED_VECTOR(slice, n);
    return sum;
}

// Leaves the totals in the first tile.
INLINE void add_slices(local Accumulator *staged) {
    if (SLICES == 1) return;
    FOR_UNROLLED (int n = 0; n < OWN_VECTORS; n++)
        if (HAS_VECTOR(n)) STAGED_VECTOR(0, n) = sum_of_slices(staged, n);
    barrier(CLK_LOCAL_MEM_FENCE);
}
