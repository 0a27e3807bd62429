// A product of a few rows by quantised weights on any GPU. A work-group takes ROWS rows of a and
// one panel of b. Its work-items share the runs in TEAMS teams, and each decodes LANES lines.
#include "common/blocks.cl"

#define MEMBERS (PANEL / LANES)
#define TEAMS (ITEMS / MEMBERS)

// Without offsets, scaling the sum over a part saves a multiplication for each weight.
INLINE void multiply_run(PARAMETERS, float4 *sums, const Words *words,
                         const struct scaling *scalings, index top, index run) {
    FOR_UNROLLED (int part = 0; part < PARTS; part++) {
        const struct scaling *scaling = &scalings[part];
        float4 shares[ROWS];
        FOR_UNROLLED (int i = 0; i < ROWS; i++) shares[i] = OFFSETS ? sums[i] : (float4)0;
        FOR_UNROLLED (int k = part * PART; k < (part + 1) * PART; k += 4) {
            float4 factors[4];
            FOR_UNROLLED (int n = 0; n < 4; n++)
                factors[n] =
                    OFFSETS ? weight_of(words, k + n, scaling) : steps_of(words, k + n, scaling);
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
            sums[i] = OFFSETS ? shares[i] : sums[i] + shares[i] * scaling->scale;
    }
}

// With one row there are registers to spare, and a run's codes are fetched a turn ahead.
#define AHEAD (ROWS == 1)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float4 staged[ROWS][ITEMS];
    index down = CEIL_DIV(rows, ROWS), group = GROUP_ID;
    index top = group % down * ROWS, left = group / down * PANEL;
    global const uchar *panel = b + group / down * panel_bytes;
    int item = get_local_id(0), team = item / MEMBERS, line = item % MEMBERS * LANES;

    float4 sums[ROWS];
    FOR_UNROLLED (int i = 0; i < ROWS; i++) sums[i] = 0;
    Words words[BITS], next[BITS];
    if (AHEAD) fetch_words(next, RUN_AT(panel, min((index)team, runs - 1)), line);
    for (index run = team; run < runs; run += TEAMS) {
        struct scaling scalings[PARTS];
        FOR_UNROLLED (int part = 0; part < PARTS; part++)
            fetch_scaling(ARGUMENTS, &scalings[part], panel, run, part, line);
        if (AHEAD) {
            FOR_UNROLLED (int i = 0; i < BITS; i++) words[i] = next[i];
            if (run + TEAMS < runs) fetch_words(next, RUN_AT(panel, run + TEAMS), line);
        } else {
            fetch_words(words, RUN_AT(panel, run), line);
        }
        multiply_run(ARGUMENTS, sums, words, scalings, top, run);
    }

    FOR_UNROLLED (int i = 0; i < ROWS; i++) staged[i][item] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    int i = item / PANEL, j = item % PANEL;
    if (i >= ROWS || top + i >= rows || left + j >= columns) return;
    float sum = 0;
    FOR_UNROLLED (int n = 0; n < TEAMS; n++) sum += ((local const float *)staged[i])[n * PANEL + j];
    compute(ARGUMENTS, 0, top + i, left + j, 1, sum);
}
