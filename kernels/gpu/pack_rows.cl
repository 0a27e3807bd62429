// Packs x [rows][columns] for the tensor cores: 16-bit, with rows padded by zeros to 16 bytes. A
// tile passes through local memory, so that reading and writing both run along memory.
#include "common/batches.cl"

#define TILE 64
#define ITEMS 256

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float tile[TILE][TILE + 1];
    index across = CEIL_DIV(columns, TILE), down = CEIL_DIV(rows, TILE), group = GROUP_ID;
    index left = group % across * TILE, top = group / across % down * TILE;
    index batch = group / across / down, padded = CEIL_DIV(columns, 8) * 8;
    int near = get_local_id(0) % TILE, far = get_local_id(0) / TILE;
    x += MATRIX(x, batch);

    FOR_UNROLLED (int step = 0; step < TILE; step += ITEMS / TILE) {
        int i = x_4 == 1 ? far + step : near, j = x_4 == 1 ? near : far + step;
        bool inside = top + i < rows && left + j < columns;
        tile[i][j] = inside ? READ(x, (top + i) * x_3 + (left + j) * x_4) : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_UNROLLED (int i = far; i < TILE; i += ITEMS / TILE) {
        if (top + i < rows && left + near < padded)
            WRITE(out, (batch * rows + top + i) * padded + left + near, tile[i][near]);
    }
}
