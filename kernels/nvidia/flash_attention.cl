// Attention on NVIDIA's tensor cores, as in FlashAttention, whatever instructions multiply.
//
// Each warp takes 16 queries, and the work-group passes over its keys BLOCK at a time, through
// STAGES stages of local memory. Element 4 * n + 2 * r + e of a work-item's scores or sums lies in
// its warp's row lane / 4 + 8 * r, and in column 8 * n + lane % 4 * 2 + e.
//
// The file that includes this one defines:
//   TEAM                   the number of queries that are multiplied together
//   KEY_BYTES, VALUE_BYTES the sizes of a block in local memory
//   KEY_PLACE, VALUE_PLACE where a chunk of 16 bytes of a row lies in a block
//   ALIGNMENT              of the blocks, in bytes
//   AFTER_COPIES           what makes copied blocks visible to its instructions
//   Query, load_queries    FEATURES / 16 arrays of QUERY_PIECES hold a work-item's share of the
//   queries score, mix_values      scores = queries * transpose(keys), and sums += weights * values
#define STAGE_BYTES (KEY_BYTES + VALUE_BYTES)
#define SUMS_BYTES (HEIGHT * SUMS_PITCH * 4)
#define LOCAL_BYTES (STAGES * STAGE_BYTES > SUMS_BYTES ? STAGES * STAGE_BYTES : SUMS_BYTES)
#define PER_CHUNK ((int)(16 / sizeof *keys))
#define ACROSS (HEAD <= 4 * PER_CHUNK ? 4 : 8) // The work-items that copy one row.
#define EACH_ROW FOR_UNROLLED (int r = 0; r < 2; r++)
#define EACH_IN_ROW(width) FOR_UNROLLED (int n = 0; n < (width) / 4; n++)
#define IN_ROW (n / 2 * 4 + 2 * r + n % 2)

// Four neighbouring lanes share a row.
#define NEIGHBOUR(x, apart) as_float(shuffle_xor(as_uint(x), apart))
#define ACROSS_WARP(operation, x) asm volatile("redux.sync." operation ".s32 %0, %0, -1;" : "+r"(x))

INLINE float power_of_2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// A product that is rounded, and so is never part of a fused multiply-add.
INLINE float rounded_product(float x, float y) {
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

// As union_of_ranges, by all lanes of a warp, for up to `most` queries.
INLINE int4 union_by_warp(PARAMETERS, index first, int most) {
    int begin = depth, end = 0, biased = 0;
    if (!RANGED) return first < rows ? range_of(ARGUMENTS, 0) : (int4)(begin, end, biased, 0);
    FOR_UNROLLED (int i = 0; i < most; i += 32) {
        index row = first + i + (get_local_id(0) & (min(most, 32) - 1));
        int4 range = range_of(ARGUMENTS, min(row, rows - 1));
        if (row < rows) begin = min(begin, range.x), end = max(end, range.y), biased |= range.z;
    }
    ACROSS_WARP("min", begin);
    ACROSS_WARP("max", end);
    if (BIASED) ACROSS_WARP("max", biased);
    return (int4)(begin, end, biased, 0);
}

// Starts copying the block of keys and values from `first` on, with zeros from `end` on.
INLINE void fetch(PARAMETERS, uint stage, int first, int end) {
    int line = get_local_id(0) / ACROSS, place = get_local_id(0) % ACROSS;
    FOR_UNROLLED (int i = 0; i < BLOCK; i += ITEMS / ACROSS) {
        int row = i + line, key = min(first + row, end - 1);
        if (first >= end || (BLOCK % (ITEMS / ACROSS) && row >= BLOCK)) break;
        global const ushort *from = (global const ushort *)(keys + KEY_AT(keys, key));
        FOR_UNROLLED (int c = 0; c < FEATURES / PER_CHUNK; c += ACROSS)
            if (c + ACROSS <= FEATURES / PER_CHUNK || c + place < FEATURES / PER_CHUNK)
                copy16(stage + KEY_PLACE(row, c + place), from, 8 * (c + place),
                       first + row < end && (c + place) * PER_CHUNK < features);
        from = (global const ushort *)(b + KEY_AT(b, key));
        FOR_UNROLLED (int c = 0; c < HEAD / PER_CHUNK; c += ACROSS)
            if (c + ACROSS <= HEAD / PER_CHUNK || c + place < HEAD / PER_CHUNK)
                copy16(stage + KEY_BYTES + VALUE_PLACE(row, c + place), from, 8 * (c + place),
                       first + row < end && (c + place) * PER_CHUNK < columns);
    }
    COMMIT_COPIES;
}

INLINE bool holds_across_warp(bool condition) {
    uint all;
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.all.pred p, p, -1; selp.u32 %0, 1, 0, p;}"
        : "=r"(all)
        : "r"((uint)condition));
    return all;
}

// Turns the scores, which are still to be multiplied by `unit`, into weights.
//
// A row's maximum is allowed to lag behind, so that most blocks need not rescale the sums, and take
// one multiply-add for each score. A large maximum would lose its digits in that, and never lags.
INLINE void weigh(float *scores, float unit, float *sums, float *maxima, float *totals) {
    const float lag = 5, large = 64;
    float peaks[2], offsets[2];
    bool is_settled = true;
    EACH_ROW {
        float halves[2] = {scores[2 * r], scores[2 * r + 1]};
        EACH_IN_ROW(BLOCK) if (n > 1) halves[n % 2] = fmax(halves[n % 2], scores[IN_ROW]);
        peaks[r] = rounded_product(fmax(halves[0], halves[1]), unit);
        offsets[r] = maxima[r] * -M_LOG2E_F;
        is_settled &= (peaks[r] <= maxima[r] + lag) & (fabs(maxima[r]) <= large);
    }
    if (!holds_across_warp(is_settled)) {
        EACH_ROW {
            float peak = fmax(peaks[r], NEIGHBOUR(peaks[r], 1));
            peak = fmax(fmax(peak, NEIGHBOUR(peak, 2)), maxima[r]);
            float offset = OFFSET_FOR(peak), rescale = power_of_2((maxima[r] - offset) * M_LOG2E_F);
            EACH_IN_ROW(BLOCK) scores[IN_ROW] = rounded_product(scores[IN_ROW], unit) - offset;
            EACH_IN_ROW(HEAD) sums[IN_ROW] *= rescale;
            totals[r] *= rescale, maxima[r] = peak, offsets[r] = 0;
        }
        unit = 1;
    }
    unit *= M_LOG2E_F;
    EACH_ROW {
        float added = 0;
        EACH_IN_ROW(BLOCK) {
            scores[IN_ROW] = power_of_2(fma(scores[IN_ROW], unit, offsets[r]));
            added = n ? added + scores[IN_ROW] : scores[IN_ROW];
        }
        totals[r] += added;
    }
}

#if SPLIT
// Whether this work-group is the last of its band to store its part.
INLINE bool arrives_last(global uint *counter, int parts, local uint *arrivals) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint before; // The last arrival wraps the counter back to 0.
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(counter), "r"(parts - 1)
                     : "memory");
        *arrivals = before + 1;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *arrivals == parts;
}
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local uint4 memory[(LOCAL_BYTES + ALIGNMENT) / 16];
    uint base = ((uint)(size_t)memory + ALIGNMENT - 1) & -ALIGNMENT;
    int lane = get_local_id(0) & 31, top = (get_local_id(0) >> 5) * 16;
    struct band band = find_band(ARGUMENTS);
    MOVE_TO(band.batch);

    // Rows past the end repeat the last.
    index row[2];
    int2 own[2];
    EACH_ROW {
        row[r] = min(band.row + top + (lane >> 2) + 8 * r, rows - 1);
        own[r] = range_of(ARGUMENTS, row[r]).xy;
    }
    Query queries[FEATURES / 16][QUERY_PIECES];
    load_queries(ARGUMENTS, queries, row);
    int4 team = union_by_warp(ARGUMENTS, band.row + top / TEAM * TEAM, TEAM);
    int4 all = take_part(ARGUMENTS, &band, union_by_warp(ARGUMENTS, band.row, HEIGHT));
    if (band.part >= band.parts) return;
#pragma unroll 1
    for (int i = 0; i < STAGES - 1; i++)
        fetch(ARGUMENTS, base + i * STAGE_BYTES, all.x + i * BLOCK, all.y);

    // The keys that need no mask for any of the warp's queries.
    int plain_begin = max(own[0].x, own[1].x), plain_end = min(own[0].y, own[1].y);
    if (RANGED) ACROSS_WARP("max", plain_begin);
    if (RANGED) ACROSS_WARP("min", plain_end);

    float sums[HEAD / 2], maxima[2] = {-INFINITY, -INFINITY}, totals[2] = {0, 0};
    FOR_UNROLLED (int n = 0; n < HEAD / 2; n++) sums[n] = 0;
    uint now = base, last = base + (STAGES - 1) * STAGE_BYTES, vacant = last;
#pragma unroll 1
    for (int first = all.x; first < all.y;
         first += BLOCK, vacant = now, now = now == last ? base : now + STAGE_BYTES) {
        AWAIT_COPIES(STAGES - 2);
        AFTER_COPIES;
        barrier(CLK_LOCAL_MEM_FENCE);
        fetch(ARGUMENTS, vacant, first + (STAGES - 1) * BLOCK, all.y);
        if (first >= team.y || first + BLOCK <= team.x) continue;

        float scores[BLOCK / 2], shifts[BLOCK / 2], unit = scale;
        int key = first + (lane & 3) * 2;
        score(scores, queries, now);
        if (BIASED && team.z) {
            EACH_ROW EACH_IN_ROW(BLOCK) shifts[IN_ROW] =
                BIAS_AT(row[r], min(key + n / 2 * 8 + n % 2, (int)depth - 1));
            FOR_UNROLLED (int n = 0; n < BLOCK / 2; n++) scores[n] = scores[n] * scale + shifts[n];
            unit = 1;
        }
        if (first < plain_begin || first + BLOCK > plain_end) {
            EACH_ROW {
                uint from = key - own[r].x, length = max(own[r].y - own[r].x, 0);
                EACH_IN_ROW(BLOCK)
                if (from + n / 2 * 8 + n % 2 >= length) scores[IN_ROW] = -INFINITY;
            }
        }
        weigh(scores, unit, sums, maxima, totals);
        mix_values(sums, scores, now + KEY_BYTES);
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)memory;
    EACH_ROW {
        totals[r] += NEIGHBOUR(totals[r], 1);
        totals[r] += NEIGHBOUR(totals[r], 2);
        local float2 *line = (local float2 *)(staged + (top + (lane >> 2) + 8 * r) * SUMS_PITCH);
        FOR_UNROLLED (int n = 0; n < HEAD / 8; n++)
            line[4 * n + (lane & 3)] = (float2)(sums[4 * n + 2 * r], sums[4 * n + 2 * r + 1]);
        if (lane % 4 == 0) line[HEAD / 2] = (float2)(maxima[r], totals[r]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_part(ARGUMENTS, band, staged);
#if SPLIT
    if (band.parts > 1 && arrives_last(counters + band.number, band.parts, (local uint *)memory))
        join_parts(ARGUMENTS, band);
#endif
}
