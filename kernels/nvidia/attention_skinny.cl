// Attention of up to eight queries in 16 bits, by mma.sync, where reading keys and values is all
// the work. They go straight from global memory to registers.
//
// Each of a work-group's WARPS warps takes other keys, TILES tiles of 16 in each step, and the
// warps' sums are joined at the end. A lane is the member `quarter` of the quad `eighth`:
//
// - In queries * transpose(keys), a quad holds one query, and two keys of each tile. mma does not
//   mind which features a member holds, as long as both agree, so a member loads whole chunks.
// - The second product is transposed, so that the weights are its right operand as they lie. A quad
//   holds one chunk of every 64 columns of the values, and a member the sums of two queries.
#include "nvidia/tensor_cores.cl"

#include "gpu/attention_bands.cl"

#include "nvidia/attention_warps.cl"

#define WARPS (ITEMS / 32)
#define EACH_TILE FOR_UNROLLED (int t = 0; t < TILES; t++)
#define EACH_OF_FOUR FOR_UNROLLED (int n = 0; n < 4; n++)
// The key of a member's score n in a tile, which is also that of its values n.
#define OWN_KEY(n) (2 * quarter + (n) / 2 * 8 + (n) % 2)

// The offset of key i of a tile. Most pages hold whole tiles, and are then looked up only once.
#if PAGE % 16 == 0
#define KEY_IN_TILE(x, i) (tile->x##_at + (i)*x##_3)
#else
#define KEY_IN_TILE(x, i) KEY_AT(x, min(first + (i), (int)depth - 1))
#endif
#define IS_IN_ROW(k, width) (WHOLE_ROWS || (k) < width)

struct key_tile {
    index keys_at, b_at;
    uint keys[2][FEATURES / 32][4], values[4][HEAD / 64][4];
};

// Loads 16 bytes, or zeros if they are not `real`. The compiler may not put this load off.
INLINE void load_chunk(uint *chunk, global const ushort *at, bool real) {
    EACH_OF_FOUR chunk[n] = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0;\n"
                 "@p ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4]; }"
                 : "+r"(chunk[0]), "+r"(chunk[1]), "+r"(chunk[2]), "+r"(chunk[3])
                 : "l"(at), "r"((uint)real));
}

// Keys outside `range` become zeros.
INLINE void load_tile(PARAMETERS, struct key_tile *tile, int first, int2 range) {
    int eighth = get_local_id(0) % 32 / 4, quarter = get_local_id(0) % 4;
    int low = range.x - first, high = range.y - first;
    FOR_UNROLLED (int n = 0; n < 2; n++) {
        int i = 8 * n + eighth;
        global const ushort *row = keys + (KEY_IN_TILE(keys, i) + 8 * quarter);
        FOR_UNROLLED (int c = 0; c < FEATURES / 32; c++)
            load_chunk(tile->keys[n][c], row + 32 * c,
                       (i >= low) & (i < high) & IS_IN_ROW(32 * c + 8 * quarter, features));
    }
    EACH_OF_FOUR {
        int i = OWN_KEY(n);
        global const ushort *row = b + (KEY_IN_TILE(b, i) + 8 * eighth);
        FOR_UNROLLED (int c = 0; c < HEAD / 64; c++)
            load_chunk(tile->values[n][c], row + 64 * c,
                       (i >= low) & (i < high) & IS_IN_ROW(64 * c + 8 * eighth, columns));
    }
}

// mma has 16 rows. The first 8 hold the first half of each chunk of the queries, and the others the
// second, so each product is of use in half of its rows.
INLINE void score(float *scores, uint queries[][4], struct key_tile *tile) {
    FOR_UNROLLED (int n = 0; n < 2; n++) {
        float upper[4] = {0, 0, 0, 0}, lower[4] = {0, 0, 0, 0};
        FOR_UNROLLED (int c = 0; c < FEATURES / 32; c++) {
            uint left[4] = {queries[c][0], queries[c][2], queries[c][1], queries[c][3]};
            MMA(upper, left, tile->keys[n][c][0], tile->keys[n][c][1]);
            MMA(lower, left, tile->keys[n][c][2], tile->keys[n][c][3]);
        }
        scores[2 * n] = upper[0] + lower[2], scores[2 * n + 1] = upper[1] + lower[3];
    }
}

INLINE float from_lane(float x, int lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(lane));
    return x;
}

// Turns the scores into weights. `weight` is the query's greatest score, and the member's total.
INLINE void weigh(PARAMETERS, float scores[][4], float sums[][4], float2 *weight) {
    float peak = (*weight).x;
    EACH_TILE EACH_OF_FOUR peak = fmax(peak, scores[t][n]);
    peak = fmax(peak, NEIGHBOUR(peak, 1));
    peak = fmax(peak, NEIGHBOUR(peak, 2));
    float offset = OFFSET_FOR(peak), rescale = power_of_2(((*weight).x - offset) * M_LOG2E_F);
    float total = (*weight).y * rescale;
    EACH_TILE EACH_OF_FOUR total += scores[t][n] =
        power_of_2((scores[t][n] - offset) * M_LOG2E_F) * WEIGHT_FACTOR;
    *weight = (float2)(peak, total);
    int lane = get_local_id(0) % 4 * 8;
    float rescales[2] = {from_lane(rescale, lane), from_lane(rescale, lane + 4)};
    FOR_UNROLLED (int j = 0; j < HEAD / 16; j++) EACH_OF_FOUR sums[j][n] *= rescales[n % 2];
}

INLINE void mix_values(float sums[][4], const float *weights, struct key_tile *tile) {
    uint right[2];
    FOR_UNROLLED (int n = 0; n < 2; n++)
        asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;"
            : "=r"(right[n])
            : "f"(weights[2 * n + 1]), "f"(weights[2 * n]));
    FOR_UNROLLED (int j = 0; j < HEAD / 16; j++) {
        uint left[4];
        EACH_OF_FOUR asm("prmt.b32 %0, %1, %2, %3;"
                         : "=r"(left[n])
                         : "r"(tile->values[n & 2][j / 4][j % 4]),
                           "r"(tile->values[n | 1][j / 4][j % 4]), "r"(n % 2 ? 0x7632 : 0x5410));
        MMA(sums[j], left, right[0], right[1]);
    }
}

// Adds up the warps' rows of sums, which follow the work-group's own.
INLINE void join_warps(PARAMETERS, struct band band, local float (*staged)[HEIGHT][SUMS_PITCH]) {
    EACH_FOUR_SUMS(band) {
        float peak = -INFINITY, total = 0;
        FOR_UNROLLED (int w = 1; w <= WARPS; w++) peak = fmax(peak, staged[w][row][HEAD]);
        float4 sums = 0;
        FOR_UNROLLED (int w = 1; w <= WARPS; w++) {
            float2 weight = *(local float2 *)&staged[w][row][HEAD];
            float factor = power_of_2((weight.x - OFFSET_FOR(peak)) * M_LOG2E_F);
            sums += factor * *(local float4 *)&staged[w][row][column], total += factor * weight.y;
        }
        *(local float4 *)&staged[0][row][column] = sums;
        if (column == 0) *(local float2 *)&staged[0][row][HEAD] = (float2)(peak, total);
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    MAKE_ROOM_FOR(WIDEST > 128 ? 1 : 2);
    local float staged[1 + WARPS][HEIGHT][SUMS_PITCH] __attribute__((aligned(16)));
    int item = get_local_id(0), warp = item / 32, eighth = item % 32 / 4, quarter = item % 4;
    struct band band = find_band(ARGUMENTS);
    MOVE_TO(band.batch);
    KEEP("+l"(keys));
    KEEP("+l"(b));
#if PAGE
    // The page table is on its way while the ranges say which part of it is needed.
    index entry = min((index)item * 8, depth / PAGE - 1);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(pages + entry * pages_1));
#endif

    // Rows past the end repeat the last.
    index row = min(band.row + eighth, rows - 1);
    uint queries[FEATURES / 32][4];
    FOR_UNROLLED (int c = 0; c < FEATURES / 32; c++)
        load_chunk(queries[c], a + row * a_3 + 32 * c + 8 * quarter,
                   32 * c + 8 * quarter < features);
    int4 own = range_of(ARGUMENTS, row), all = union_by_warp(ARGUMENTS, band.row, HEIGHT);
    int begin = all.x;
    all.x &= ~15;
    all = take_part(ARGUMENTS, &band, all);
    if (band.part >= band.parts) return;

    float sums[HEAD / 16][4];
    FOR_UNROLLED (int j = 0; j < HEAD / 16; j++) EACH_OF_FOUR sums[j][n] = 0;
    float2 weight = (float2)(-INFINITY, 0);
#pragma unroll 1
    for (int first = all.x + warp * 16 * TILES; first < all.y; first += WARPS * 16 * TILES) {
        struct key_tile tiles[TILES];
        float scores[TILES][4], shifts[TILES][4];
        EACH_TILE {
            int start = min(first + 16 * t, (all.y - 1) & ~15);
            tiles[t].keys_at = KEY_AT(keys, start), tiles[t].b_at = KEY_AT(b, start);
        }
        EACH_TILE load_tile(ARGUMENTS, &tiles[t], first + 16 * t, (int2)(begin, all.y));
        EACH_TILE EACH_OF_FOUR shifts[t][n] =
            all.z ? BIAS_AT(row, min(first + 16 * t + OWN_KEY(n), (int)depth - 1)) : 0;
        asm volatile("bar.warp.sync -1;" ::: "memory"); // No load may move below this.
        EACH_TILE score(scores[t], queries, &tiles[t]);
        EACH_TILE EACH_OF_FOUR {
            int key = first + 16 * t + OWN_KEY(n);
            bool is_seen = (key >= own.x) & (key < min(own.y, all.y));
            scores[t][n] = is_seen ? WITH_BIAS(scores[t][n] * scale, shifts[t][n]) : -INFINITY;
        }
        weigh(ARGUMENTS, scores, sums, &weight);
        EACH_TILE mix_values(sums, scores[t], &tiles[t]);
    }

    weight.y += NEIGHBOUR(weight.y, 1);
    weight.y += NEIGHBOUR(weight.y, 2);
    if (quarter == 0 && eighth < HEIGHT) *(local float2 *)&staged[1 + warp][eighth][HEAD] = weight;
    FOR_UNROLLED (int r = 0; r < 2; r++)
        FOR_UNROLLED (int j = 0; j < HEAD / 16; j += 2)
            if (2 * quarter + r < HEIGHT)
                *(local float4 *)&staged[1 + warp][2 * quarter + r]
                                        [j / 4 * 64 + 8 * eighth + j % 4 * 2] =
                    (float4)(sums[j][r], sums[j][2 + r], sums[j + 1][r], sums[j + 1][2 + r]);
    barrier(CLK_LOCAL_MEM_FENCE);
    join_warps(ARGUMENTS, band, staged);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_band(ARGUMENTS, band, staged[0][0]);
}
