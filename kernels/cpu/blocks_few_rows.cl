// For blocks_cpu.cl: a band of so few rows that decoding is most of the work. So the rows, prepared
// to suit, multiply the bare codes. Scale, zero point and offset are applied to the sum over a
// part.
#define PREPARED_RUNS (128 / ROWS)
#define RUNS_AHEAD CEIL_DIV(3072, (int)sizeof(struct run))

// A part of one row. It stands for `unit` times its factors.
struct prepared {
#if ROUNDS
    int pairs[PART / 2];
#else
    float factors[PART];
#endif
    float unit, total;
};

INLINE float sum_of_lanes(Weights total) {
    COMBINE_ACROSS(float, across, total, a + b);
    return across;
}

#if ROUNDS
// The rows become 16-bit integers, and one instruction multiplies both halves of a word.
#define REGISTER_LANES LANES
typedef VECTOR(int) Lanes;
#include "cpu/pmaddwd.cl"

#define STEP 2
#define CENTRE 0
typedef VECTOR(int) PartSums;
typedef VECTOR(short) __attribute__((aligned(2), may_alias)) Shorts;

// The largest size is found among the bits, where NaN is larger still, and so spoils the unit.
INLINE void prepare(struct prepared *to, global const float *x, int first) {
    VECTOR(int) sizes = as_int(0x1p-100f);
    FOR_UNROLLED (int k = 0; k < PART; k += LANES)
        sizes = max(sizes, VECTOR(as_int)(load_f32(x + k, 1, LANES)) & 0x7fffffff);
    COMBINE_ACROSS(int, largest, sizes, max(a, b));
    to->unit = as_float(largest) / 32767;
    Weights total = 0;
    FOR_UNROLLED (int k = 0; k < PART; k += LANES) {
        // The sum has the nearest integer in the low bits of its fraction.
        Weights shifted = load_f32(x + k, 1, LANES) * (32767 / as_float(largest)) + 0x1.8p23f;
        *(Shorts *)&to->pairs[k / 2] = VECTOR(convert_short)(VECTOR(as_int)(shifted));
        total += shifted - 0x1.8p23f;
    }
    to->total = sum_of_lanes(total);
}

INLINE PartSums add_step(PartSums sums, const struct prepared *x, const Words *words, int k) {
    return sums + pmaddwd(VECTOR(as_int)(pair_of_codes(words, k) & TWICE(ONES(BITS))),
                          x->pairs[k % PART / 2]);
}
#else
// A code is only masked and converted. It stays at its place in its word, and its factor is divided
// by as much. Bytes become signed first: they can lie far closer to their zero point than to 0, and
// would lose digits.
#define STEP 1
#define CENTRE (BITS == 8 ? 128 : 0)
typedef Weights PartSums;
typedef Weights __attribute__((aligned(4), may_alias)) Factors;

INLINE int place_of(int k) {
    int place = (STRADDLES(k) ? 0 : BIT_OF(k)) + k % 2 * 16;
    return BITS == 8 ? 24 : !IS_SCALED || place + BITS == 32 ? 0 : place;
}

// (code - CENTRE) << place_of(k)
INLINE Weights placed_code(const Words *words, int k) {
    if (!IS_SCALED) return steps_of(words, k, 0);
    Words bits = words[WORD_OF(k)];
    int place = BIT_OF(k) + k % 2 * 16;
    if (BITS == 8) bits = (bits ^ 0x80808080) << (24 - place);
    else if (STRADDLES(k)) bits = pair_of_codes(words, k);
    else if (place + BITS == 32) bits >>= place;
    return VECTOR(convert_float)(VECTOR(as_int)(bits & ONES(BITS) << place_of(k)));
}

INLINE void prepare(struct prepared *to, global const float *x, int first) {
    Weights total = 0;
    FOR_UNROLLED (int k = 0; k < PART; k += LANES) {
        Weights values = load_f32(x + k, 1, LANES), powers;
        EACH_LANE powers[lane] = 1.0f / (1 << place_of(first + k + lane));
        *(Factors *)&to->factors[k] = values * powers;
        total += values;
    }
    to->total = sum_of_lanes(total);
}

INLINE PartSums add_step(PartSums sums, const struct prepared *x, const Words *words, int k) {
    return sums + x->factors[k % PART] * placed_code(words, k);
}
#endif

typedef struct prepared PreparedRun[PARTS];

INLINE void prefetch_bytes(global const void *start, int size) {
    FOR_UNROLLED (int at = 0; at < size; at += 64)
        __builtin_prefetch((const void *)((size_t)start + at));
}

// A processor's own prefetching stops at the end of each page. Each strip takes a share of the run,
// which may lie in the next panel.
INLINE void prefetch_run(PARAMETERS, global const uchar *panel, index run, int strip) {
    if (run >= runs) run -= runs, panel += panel_bytes;
    int share = sizeof(struct run) / STRIPS;
    prefetch_bytes((global const uchar *)RUN_AT(panel, run) + strip * share, share);
    if (IS_SCALED) prefetch_bytes(BLOCK_AT(panel, run * RUN), sizeof(struct block));
}

INLINE void multiply_run(PARAMETERS, Sums *sums, const PreparedRun *xs, global const uchar *panel,
                         index run, int strip) {
    prefetch_run(ARGUMENTS, panel, run + RUNS_AHEAD, strip);
    Words words[VECTORS][BITS];
    FOR_UNROLLED (int j = 0; j < VECTORS; j++)
        fetch_words(words[j], RUN_AT(panel, run), LINE(strip, j));
    FOR_UNROLLED (int part = 0; part < PARTS; part++) {
        PartSums tile[ROWS][VECTORS] = {0};
        FOR_UNROLLED (int k = part * PART; k < (part + 1) * PART; k += STEP)
            FOR_TILE (i, j) tile[i][j] = add_step(tile[i][j], &xs[i][part], words[j], k);
        FOR_TILE (i, j) {
            const struct prepared *x = &xs[i][part];
            struct scaling scaling;
            fetch_scaling(ARGUMENTS, &scaling, panel, run, part, LINE(strip, j));
            Weights sum = VECTOR(convert_float)(tile[i][j]);
            if (ZERO_POINTS || ZERO_POINT != CENTRE)
                sum += (CENTRE - scaling.zero_point) * x->total;
            sum = OFFSETS ? sum * scaling.scale + scaling.offset * x->total : sum * scaling.scale;
            sums[i][strip][j] += ROUNDS ? sum * x->unit : sum;
        }
    }
}

// An infinity among the factors spoils `unit`, and meets itself in `total` with the other sign. So
// sums that are not finite are computed again, from the weights.
INLINE void mend_sums(PARAMETERS, Sums *sums, global const uchar *panel, int high) {
#if IS_SCALED
#pragma nounroll
    for (uint n = 0; n < high * STRIPS * VECTORS; n++) {
        Weights *sum = (Weights *)sums + n;
        if (__builtin_expect(sum_of_lanes(*sum * 0) == 0, 1)) continue;
        global const float *x = ROW_AT((index)(n * LANES / PANEL));
        *sum = 0;
#pragma nounroll
        for (index k = 0; k < depth; k++)
            *sum += x[k] * weights_at(ARGUMENTS, panel, k, n * LANES % PANEL);
    }
#endif
}

// One loop over both runs and strips keeps the compiler from holding a run's factors in registers,
// of which there are too few.
INLINE void multiply_band(PARAMETERS, BandSums *sums, global const uchar *start, int panels,
                          index top, int high) {
    PreparedRun xs[PREPARED_RUNS][ROWS];
    for (index first = 0; first < runs; first += PREPARED_RUNS) {
        uint count = min(runs - first, (index)PREPARED_RUNS);
#pragma nounroll
        for (uint n = 0; n < count * ROWS; n++) {
            global const float *x = ROW_AT((index)(n % ROWS)) + (first + n / ROWS) * RUN;
            FOR_UNROLLED (int k = 0; k < RUN; k += PART)
                prepare(&xs[n / ROWS][n % ROWS][k / PART], x + k, k);
        }
#pragma nounroll
        for (int p = 0; p < panels; p++)
#pragma nounroll
            for (uint n = 0; n < count * STRIPS; n++)
                multiply_run(ARGUMENTS, sums[p], xs[n / STRIPS], start + p * panel_bytes,
                             first + n / STRIPS, n % STRIPS);
    }
#pragma nounroll
    for (int p = 0; p < panels; p++) mend_sums(ARGUMENTS, sums[p], start + p * panel_bytes, high);
}
