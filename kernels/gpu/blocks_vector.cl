// A product of a few rows by quantised weights on any GPU. A work-group takes ROWS rows of a and
// one panel of b. Its work-items share the runs in TEAMS teams, and each decodes LANES lines.
#include "common/blocks.cl"

#define TEAM_SIZE (PANEL / LANES)
#define TEAMS (ITEMS / TEAM_SIZE)

// Without offsets, scaling the sum over a part saves a multiplication for each weight.
INLINE void multiply_run(PARAMETERS, float4 *sums, global const uchar *panel, index top, index run,
                         int line) {
    Words words[BITS];
    fetch_words(words, RUN_AT(panel, run), line);
    FOR_UNROLLED (int part = 0; part < PARTS; part++) {
        struct scaling scaling;
        fetch_scaling(ARGUMENTS, &scaling, panel, run, part, line);
        float4 shares[ROWS];
        FOR_UNROLLED (int i = 0; i < ROWS; i++) shares[i] = OFFSETS ? sums[i] : (float4)0;
        FOR_UNROLLED (int k = part * PART; k < (part + 1) * PART; k += 4) {
            float4 factors[4];
            FOR_UNROLLED (int n = 0; n < 4; n++)
                factors[n] =
                    OFFSETS ? weight_of(words, k + n, &scaling) : steps_of(words, k + n, &scaling);
            FOR_UNROLLED (int i = 0; i < ROWS; i++) {
                // Rows past the end repeat the last one, and their sums are dropped.
                float4 x = LOAD(a, min(top + i, rows - 1) * a_3 + run * RUN + k, 1, 4);
                shares[i] += x.x * factors[0];
                shares[i] += x.y * factors[1];
                shares[i] += x.z * factors[2];
                shares[i] += x.w * factors[3];
            }
        }
        FOR_UNROLLED (int i = 0; i < ROWS; i++)
            sums[i] = OFFSETS ? shares[i] : sums[i] + shares[i] * scaling.scale;
    }
}

// The rows whose sums local memory holds at a time.
#define STAGED (ROWS < 4 ? ROWS : 4)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float4 staged[STAGED][ITEMS];
    index down = CEIL_DIV(rows, ROWS), group = GROUP_ID;
    index top = group % down * ROWS, left = group / down * PANEL;
    int item = get_local_id(0);

    float4 sums[ROWS];
    FOR_UNROLLED (int i = 0; i < ROWS; i++) sums[i] = 0;
    for (index run = item / TEAM_SIZE; run < runs; run += TEAMS)
        multiply_run(ARGUMENTS, sums, b + group / down * panel_bytes, top, run,
                     item % TEAM_SIZE * LANES);

    FOR_UNROLLED (int first = 0; first < ROWS; first += STAGED) {
        if (first) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_UNROLLED (int i = 0; i < STAGED; i++) staged[i][item] = sums[first + i];
        barrier(CLK_LOCAL_MEM_FENCE);
        int i = item / PANEL, j = item % PANEL;
        if (i < STAGED && top + first + i < rows && left + j < columns) {
            float sum = 0;
            FOR_UNROLLED (int team = 0; team < TEAMS; team++)
                sum += ((local const float *)staged[i])[team * PANEL + j];
            compute(ARGUMENTS, 0, top + first + i, left + j, 1, sum);
        }
    }
}
