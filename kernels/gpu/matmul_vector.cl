// A product with few rows on any GPU, where reading b is all the work.
//
// A work-group takes ROWS rows of a and COLUMNS columns of b. Its work-items share the depth in
// TEAMS teams, and each takes EACH columns. They are laid out so that neighbours read neighbouring
// memory, RUN elements each.
#include "gpu/pairs.cl"
#include "gpu/prologue.cl"
#include "gpu/tiles.cl"

#define MEMBERS (COLUMNS / EACH)
#define TEAMS (ITEMS / MEMBERS)
#define STAGED (ROWS < 4 ? ROWS : 4) // The rows whose sums local memory holds at a time.

#if RUN == 4
#define Run PASTE(Sum, 4)
#define READ_RUN(x, at) LOAD(x, at, 1, 4)
#define PART_OF(run, n) (n == 0 ? run.x : n == 1 ? run.y : n == 2 ? run.z : run.w)
#define DOT(p, q) (p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w)
#else
#define Run Sum
#define READ_RUN READ
#define PART_OF(run, n) run
#define DOT(p, q) (p * q)
#endif

#if !HAS_PROLOGUE
#define READ_A(at) READ(a, at)
#define READ_RUN_OF_A(at) READ_RUN(a, at)
#elif RUN == 4
#define READ_A(at) READ_HELD(, at)
#define READ_RUN_OF_A(at) READ_HELD(4, at)
#else
#define READ_A(at) READ_HELD(, at)
#define READ_RUN_OF_A READ_A
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local Sum staged[STAGED][TEAMS][COLUMNS + 1];
    struct tile tile = find_tile(rows, columns, ROWS, COLUMNS);
    int item = get_local_id(0), team = B_RUNS_IN_DEPTH ? item % TEAMS : item / MEMBERS;
    int left = (B_RUNS_IN_DEPTH ? item / TEAMS : item % MEMBERS) * EACH;
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);
    RUN_PROLOGUE;

    // Rows and columns past the end repeat earlier ones, and their sums are dropped.
#define ROW_OF_A(i) (min(tile.row + i, rows - 1) * a_3)
    Sum sums[ROWS][EACH];
    FOR_UNROLLED (int n = 0; n < ROWS * EACH; n++) sums[n / EACH][n % EACH] = 0;
#if B_RUNS_IN_DEPTH
#pragma unroll UNROLLED
    for (index k = team * RUN; k < depth; k += TEAMS * RUN) {
        Run seconds[EACH];
        FOR_UNROLLED (int j = 0; j < EACH; j++)
            seconds[j] = READ_RUN(b, min(tile.column + left + j, columns - 1) * b_4 + k);
        FOR_UNROLLED (int i = 0; i < ROWS; i++) {
            Run first = READ_RUN_OF_A(ROW_OF_A(i) + k * a_4);
            FOR_UNROLLED (int j = 0; j < EACH; j++) sums[i][j] += DOT(first, seconds[j]);
        }
    }
#else
    b += min(tile.column + left, columns - RUN) * b_4;
#pragma unroll UNROLLED
    for (index k = team; k < depth; k += TEAMS) {
        Run second = READ_RUN(b, k * b_3);
        FOR_UNROLLED (int i = 0; i < ROWS; i++) {
            Sum first = READ_A(ROW_OF_A(i) + k * a_4);
            FOR_UNROLLED (int j = 0; j < EACH; j++) sums[i][j] += first * PART_OF(second, j);
        }
    }
#endif

    FOR_UNROLLED (int top = 0; top < ROWS; top += STAGED) {
        if (top) barrier(CLK_LOCAL_MEM_FENCE);
        FOR_UNROLLED (int n = 0; n < STAGED * EACH; n++)
            staged[n / EACH][team][left + n % EACH] = sums[top + n / EACH][n % EACH];
        barrier(CLK_LOCAL_MEM_FENCE);
        int i = item / (COLUMNS >> HALVED), j = NTH_COMPUTED(item % (COLUMNS >> HALVED));
        if (i < STAGED && tile.row + top + i < rows && tile.column + j < columns) {
            Sum sum = 0, partner = 0;
#pragma unroll 16
            for (int n = 0; n < TEAMS; n++)
                sum += staged[i][n][j], partner += PAIRED ? staged[i][n][j ^ PAIR] : 0;
            compute(ARGUMENTS, tile.batch, tile.row + top + i, tile.column + j, 1,
                    sum AND_PARTNER(partner));
        }
    }
}
