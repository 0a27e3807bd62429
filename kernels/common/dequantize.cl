// Decodes all lines of a quantised matrix, or the `chosen` ones if it GATHERS. A work-group takes a
// tile of TILE_ROWS by TILE_RUNS.
#include "common/blocks.cl"

INLINE void decode_run(PARAMETERS, float *weights, index row, index run) {
#if GATHERS
    index line = clamp(READ(chosen, row * chosen_0), 0L, (long)lines - 1);
#else
    index line = row;
#endif
    global const uchar *panel = packed + line / PANEL * panel_bytes;
    uint words[BITS];
    struct scaling scaling;
    fetch_words(words, RUN_AT(panel, run), line % PANEL);
    FOR_UNROLLED (int k = 0; k < RUN; k++) {
        if (k % PART == 0) fetch_scaling(ARGUMENTS, &scaling, panel, run, k / PART, line % PANEL);
        weights[k] = weight_of(words, k, &scaling);
    }
}

#if ON_CPU
KERNEL {
    UNPACK_PARAMETERS
    index across = CEIL_DIV(runs, TILE_RUNS), row = GLOBAL_ID / across;
    index first = GLOBAL_ID % across * TILE_RUNS;
    for (index run = first; run < min(first + TILE_RUNS, runs); run++) {
        float weights[RUN];
        decode_run(ARGUMENTS, weights, row, run);
        for (int k = 0; k < min(depth - run * RUN, (index)RUN); k++)
            WRITE(out, row * depth + run * RUN + k, weights[k]);
    }
}
#else
#define ITEMS (TILE_ROWS * TILE_RUNS)
#define WIDTH (TILE_RUNS * RUN)

// The tile passes through local memory, so that reading and writing both run along memory.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float tile[TILE_ROWS][WIDTH + 1];
    index across = CEIL_DIV(runs, TILE_RUNS), group = GROUP_ID;
    index top = group / across * TILE_ROWS, first = group % across * TILE_RUNS;
    int item = get_local_id(0), down = item % TILE_ROWS, along = item / TILE_ROWS;
    float weights[RUN];
    decode_run(ARGUMENTS, weights, min(top + down, rows - 1), min(first + along, runs - 1));
    FOR_UNROLLED (int k = 0; k < RUN; k++) tile[down][along * RUN + k] = weights[k];
    barrier(CLK_LOCAL_MEM_FENCE);

    int height = min(rows - top, (index)TILE_ROWS), width = min(depth - first * RUN, (index)WIDTH);
    for (int j = item; j < width; j += ITEMS)
#pragma unroll 8
        for (int i = 0; i < height; i++)
            WRITE(out, (top + i) * depth + first * RUN + j, tile[i][j]);
}
#endif
