// A product with Hopper's wgmma instructions. Each warpgroup computes 64 rows of a HEIGHT x WIDTH
// tile, and the depth advances by 64 through STAGES stages of local memory. With OVERLAP, one
// step's products are still running while the next begins.
//
// With SPLIT, several work-groups share a tile, each for `span` of the depth. They leave their sums
// in `partials`, and the last to finish adds them up, always in the same order. With IN_PARTS each
// work-group stores its own sums instead.
//
// NVIDIA's OpenCL compiler targets sm_90, where wgmma is refused. Those instructions pass through
// it as marked comments, which daemon/device/build.c uncovers as it retargets the PTX to sm_90a.
#include "nvidia/tensor_cores.cl"

#define ITEMS (2 * HEIGHT)
#define PASS (ITEMS / 8) // The rows that the work-items copy at once.
#define B_OFFSET (HEIGHT * 128)
#define STAGE_BYTES ((HEIGHT + WIDTH) * 128)
#define AHEAD (STAGES - 1 - OVERLAP)
#define B_STRIDE (B_RUNS_IN_DEPTH ? 1 : b_4)

// Describes an operand in local memory to wgmma: rows of 128 bytes under the 128-byte swizzle. If
// its rows run across and not in depth, each 64 columns are a block of 8192 bytes.
INLINE ulong descriptor(uint address, bool in_depth) {
    return ((address & 0x3FFFF) >> 4) | (in_depth ? 1UL : 512UL) << 16 | 64UL << 32 | 1UL << 62;
}

// A work-item copies four pieces of a in each step, from 4 / TAPS lines at TAPS depths.
#if A_RUNS_IN_DEPTH
#define A_ACROSS "0"
#define TAPS 1
#define A_ROW(i) (tile.row + row + PASS * (i))
#define A_DEEP(i) (chunk * 8)
#else
#define A_ACROSS "1"
#define TAPS (64 / PASS)
#define A_ROW(i) (tile.row + (i) / TAPS * 64 + chunk * 8)
#define A_DEEP(i) (row + (i) % TAPS * PASS)
#endif

#if B_RUNS_IN_DEPTH
#define B_ACROSS "0"
#define B_COLUMN(i) (tile.column + row + PASS * (i))
#define B_DEEP(i) (chunk * 8)
#else
#define B_ACROSS "1"
#define B_COLUMN(i) (tile.column + PASS * (i) / 64 * 64 + chunk * 8)
#define B_DEEP(i) ((row + PASS * (i)) % 64)
#endif

// Lines past the end are zeros. If they repeated the last line, all would wait for one address.
#define FETCH(step)                                                                                \
    if ((step)*64 < depth) {                                                                       \
        uint to = slot + (step) % STAGES * STAGE_BYTES;                                            \
        FOR_UNROLLED (int i = 0; i < 4; i++)                                                       \
            copy16(to + i * PASS * 128, a, lines[i / TAPS].at + taps[i % TAPS].at,                 \
                   (step)*64 + A_DEEP(i) < depth && A_ROW(i) < rows &&                             \
                       IS_INSIDE(lines[i / TAPS], taps[i % TAPS]));                                \
        FOR_UNROLLED (int i = 0; i < WIDTH / PASS; i++)                                            \
            copy16(to + B_OFFSET + i * PASS * 128, b, b_lines[i] + (step)*64 * B_STRIDE,           \
                   B_COLUMN(i) < columns && (step)*64 + B_DEEP(i) < depth);                        \
        FOR_UNROLLED (int i = 0; i < TAPS; i++) {                                                  \
            ADVANCE(taps[i], 64);                                                                  \
        }                                                                                          \
    }                                                                                              \
    COMMIT_COPIES

// The registers of the sums, by the width of the tile.
#define NAMES_32 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_64 NAMES_32 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define NAMES_128                                                                                  \
    NAMES_64 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"                    \
             ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define NAMES_256                                                                                  \
    NAMES_128 ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81"                   \
              ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"                   \
              ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113"     \
              ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define SUMS_8(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 4), SUMS_8(i + 8), SUMS_8(i + 12)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 16)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 32)
#define SUMS_256(i) SUMS_128(i), SUMS_128(i + 64)
#define QUOTE_NOW(text) #text
#define QUOTE(text) QUOTE_NOW(text)

#define FORM "m64n" QUOTE(WIDTH) "k16.f32." OPERAND "." OPERAND
#define REGISTERS "{" PASTE(NAMES_, WIDTH) "}"
#define WGMMA(first, second)                                                                       \
    asm volatile("//@wgmma.mma_async.sync.aligned." FORM " " REGISTERS                             \
                 ", %0, %1, 1, 1, 1, " A_ACROSS ", " B_ACROSS ";"                                  \
                 : "+l"(first), "+l"(second), PASTE(SUMS_, WIDTH)(0))

#if SPLIT
// False for every work-group of a tile but the last to arrive, whose `sums` become the totals.
INLINE bool join_parts(float *sums, global float4 *partials, global uint *counters, int parts,
                       local uint *arrivals) {
    int tiles = get_num_groups(0) / parts, tile = get_group_id(0) % tiles, item = get_local_id(0);
    FOR_UNROLLED (int n = 0; n < WIDTH / 8; n++)
        partials[(get_group_id(0) * (WIDTH / 8) + n) * ITEMS + item] =
            (float4)(sums[4 * n], sums[4 * n + 1], sums[4 * n + 2], sums[4 * n + 3]);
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
            float x, y, z, w;
            asm volatile(
                "ld.global.cg.v4.f32 {%0,%1,%2,%3}, [%4];"
                : "=f"(x), "=f"(y), "=f"(z), "=f"(w)
                : "l"(partials + ((part * tiles + tile) * (WIDTH / 8) + n) * ITEMS + item));
            sums[4 * n] += x, sums[4 * n + 1] += y, sums[4 * n + 2] += z, sums[4 * n + 3] += w;
        }
    return true;
}
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[(STAGES * STAGE_BYTES + 1024) / 16];
    uint base = ((uint)(size_t)memory + 1023) & ~1023u;
    int item = get_local_id(0), warpgroup = item >> 7, warp = item >> 5, lane = item & 31;
    struct tile tile = find_tile(rows, columns, HEIGHT, WIDTH);
#if SPLIT || IN_PARTS
    index parts = CEIL_DIV(depth, span), skipped = tile.batch * span;
    depth = min(depth - skipped, span);
    if (SPLIT) tile.batch = 0;
    b += skipped * B_STRIDE;
#else
    index skipped = 0;
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);
#endif

    int row = item >> 3, chunk = item & 7;
    uint slot = base + row * 128 + ((chunk ^ (row & 7)) << 4);
    struct cursor lines[4 / TAPS], taps[TAPS];
    index b_lines[WIDTH / PASS];
    FOR_UNROLLED (int i = 0; i < 4 / TAPS; i++) lines[i] = LINE_AT(min(A_ROW(i * TAPS), rows - 1));
    FOR_UNROLLED (int i = 0; i < WIDTH / PASS; i++)
        b_lines[i] = min(B_COLUMN(i), columns) * (B_RUNS_IN_DEPTH ? b_3 : 1) + B_DEEP(i) * B_STRIDE;
    FOR_UNROLLED (int i = 0; i < TAPS; i++) {
        START_AT(taps[i], skipped + A_DEEP(i));
    }
    EXPECT_STEPS(64);

    float sums[WIDTH / 2];
    FOR_UNROLLED (int i = 0; i < WIDTH / 2; i++) sums[i] = 0;
#pragma unroll 1
    for (int step = 0; step < AHEAD; step++) {
        FETCH(step);
    }
    for (int step = 0; step < CEIL_DIV(depth, 64); step++) {
        AWAIT_COPIES(AHEAD - 1);
        asm volatile("fence.proxy.async.shared::cta;");
        barrier(CLK_LOCAL_MEM_FENCE);

        uint stage = base + step % STAGES * STAGE_BYTES;
        asm volatile("//@wgmma.fence.sync.aligned;");
        FOR_UNROLLED (int k = 0; k < 4; k++) {
            ulong first = descriptor(stage + warpgroup * 8192 + k * (A_RUNS_IN_DEPTH ? 32 : 2048),
                                     A_RUNS_IN_DEPTH);
            ulong second =
                descriptor(stage + B_OFFSET + k * (B_RUNS_IN_DEPTH ? 32 : 2048), B_RUNS_IN_DEPTH);
            WGMMA(first, second);
        }
        asm volatile("//@wgmma.commit_group.sync.aligned;");
        FETCH(step + AHEAD);
        asm volatile("//@wgmma.wait_group.sync.aligned " QUOTE(OVERLAP) ";");
    }
    asm volatile("//@wgmma.wait_group.sync.aligned 0;");
    // Keeps the compiler from reading the sums before the wait.
    FOR_UNROLLED (int i = 0; i < WIDTH / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");
#if SPLIT
    if (!join_parts(sums, (global float4 *)partials, counters, parts, (local uint *)memory)) return;
#endif

    barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)memory;
    local float *mine = staged + (warp * 16 + (lane >> 2)) * PITCH(WIDTH) + (lane & 3) * 2;
    FOR_UNROLLED (int n = 0; n < WIDTH / 4; n++)
        *(local float2 *)(mine + n % 2 * 8 * PITCH(WIDTH) + n / 2 * 8) =
            (float2)(sums[2 * n], sums[2 * n + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_tile(ARGUMENTS, tile, staged, HEIGHT, WIDTH, ITEMS);
}
