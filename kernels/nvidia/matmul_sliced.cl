// A small product by mma.sync, whose time is mostly the latency of memory. A work-group takes a
// HEIGHT x WIDTH tile. Its warps share the depth in SLICES (sliced-K) and the columns in ACROSS
// parts, and each loads AHEAD steps at once.
//
// With PROLOGUE_REDUCES, as for a norm, the work-group first computes its rows of a into local
// memory.
#define LINES (HEIGHT / 8)
#define ALL_ITEMS (32 * SLICES * ACROSS)
#include "nvidia/register_operands.cl"
#include "nvidia/slices.cl"

#define BLOCKS (WIDTH / ACROSS / 8)
#define STAGED_BYTES (SLICES * HEIGHT * PITCH(WIDTH) * 4)
#define DEPTH_AT(n) (done + (n)*SLICES * STEP + CHUNK * place)

#if HAS_PROLOGUE && PROLOGUE_REDUCES
#define HELD_PITCH (STEPS * TEAM_SIZE * 4 + STEP) // This avoids bank conflicts.
#define HELD_BYTES (HEIGHT * HELD_PITCH * 2)
#define TEAMS (ALL_ITEMS / TEAM_SIZE)

INLINE void hold_rows(PARAMETERS, index top, local Held *held) {
    FOR_UNROLLED (int n = 0; n < CEIL_DIV(HEIGHT, TEAMS); n++) {
        int i = get_local_id(0) / TEAM_SIZE + n * TEAMS;
        if (HEIGHT % TEAMS == 0 || i < HEIGHT)
            prologue(ARGUMENTS, min(top + i, rows - 1), get_local_id(0) % TEAM_SIZE * 4, TEAM_SIZE,
                     depth, 0, held + i * HELD_PITCH);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void load_held(uint chunks[LINES][4], local const Held *at, bool real) {
    FOR_UNROLLED (int i = 0; i < LINES; i++) {
        uint4 chunk = real ? *(local const uint4 *)(at + 8 * i * HELD_PITCH) : (uint4)0;
        chunks[i][0] = chunk.x, chunks[i][1] = chunk.y;
        chunks[i][2] = chunk.z, chunks[i][3] = chunk.w;
    }
}
#else
#define HELD_BYTES 0
#endif

#define LOAD_WEIGHTS                                                                               \
    FOR_UNROLLED (int n = 0; n < AHEAD; n++)                                                       \
        FOR_UNROLLED (int j = 0; j < BLOCKS; j++)                                                  \
    load_chunk(seconds[n][j], b + (b_lines[j] + DEPTH_AT(n)), DEPTH_AT(n) < depth)

kernel __attribute__((reqd_work_group_size(ALL_ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[(STAGED_BYTES > HELD_BYTES ? STAGED_BYTES : HELD_BYTES) / 16];
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
    uint item = get_local_id(0);
    int line = item % 32 / 4, place = item % 4;
    int slice = item / 32 / ACROSS, first_column = item / 32 % ACROSS * 8 * BLOCKS;
    if (batches > 1) a += MATRIX(a, tile.batch), b += MATRIX(b, tile.batch);

    // Rows and columns past the end repeat the last ones, and their sums are dropped.
    index b_lines[BLOCKS];
    uint firsts[AHEAD][LINES][4], seconds[AHEAD][BLOCKS][4];
    int done = slice * STEP;
    FOR_UNROLLED (int j = 0; j < BLOCKS; j++)
        b_lines[j] = min(tile.column + first_column + 8 * j + line, columns - 1) * b_3;
    LOAD_WEIGHTS;
    ISSUE_LOADS;
#if HELD_BYTES
    local Held *held = (local Held *)memory;
    hold_rows(ARGUMENTS, tile.row, held);
#else
    struct cursor lines[LINES];
    FOR_UNROLLED (int i = 0; i < LINES; i++)
        lines[i] = LINE_AT(min(tile.row + 8 * i + line, rows - 1));
#endif

    float sums[LINES / 2][BLOCKS][4] = {0};
    while (true) {
        FOR_UNROLLED (int n = 0; n < AHEAD; n++) {
#if HELD_BYTES
            load_held(firsts[n], held + line * HELD_PITCH + DEPTH_AT(n), DEPTH_AT(n) < depth);
#else
            load_lines(ARGUMENTS, firsts[n], lines, DEPTH_AT(n));
#endif
        }
        ISSUE_LOADS;
        FOR_UNROLLED (int n = 0; n < AHEAD; n++) MULTIPLY_STEP(sums, firsts[n], seconds[n], BLOCKS)
        done += AHEAD * SLICES * STEP;
        if (done >= depth) break;
        LOAD_WEIGHTS;
    }

    if (HELD_BYTES) barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)memory;
    local float *mine = staged + (slice * HEIGHT + line) * PITCH(WIDTH) + first_column + 2 * place;
    FOR_UNROLLED (int i = 0; i < LINES; i++)
        FOR_UNROLLED (int j = 0; j < BLOCKS; j++)
            *(local float2 *)(mine + 8 * i * PITCH(WIDTH) + 8 * j) =
                (float2)(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    add_slices(staged);
    GROUP_STORES finish_tile(ARGUMENTS, tile, staged, HEIGHT, WIDTH, ALL_ITEMS);
}
