// A 3 x 3 convolution of stride 1 on a CPU, by Winograd's F(2 x 2, 3 x 3) (Lavin and Gray, 2015).
// A tile of 2 x 2 results takes 16 products for each channel, in place of 36.
//
// A work-item takes a `block` of tiles against a `group` of panels of b, which is packed as for
// matmul_cpu.cl. It transforms the 4 x 4 pixels under each tile, and the filters of each panel.
// Each of the 16 points of the transform is then a matrix product over the channels.
//
// The transforms only add, and scale by powers of 2, and each result depends on its own window
// alone. So the error is that of the plain sum. Only infinities would cancel, and get the plain
// sum.
#include "cpu/register_tile.cl"

#define SIDE 4
#define POINTS (SIDE * SIDE)

// Where a tile's first result lies.
struct tile {
    index image;
    int y, x;
};

// A pixel of the 4 x 4 under a tile.
#define PIXEL(tile, i, j)                                                                          \
    ((uint)(tile.y - top + (i)) < (uint)height && (uint)(tile.x - left + (j)) < (uint)width        \
         ? a + (tile.image * a_1 + (tile.y - top + (i)) * a_2 + (tile.x - left + (j)) * a_3)       \
         : padding)

// A tile's pixels lie as [point][channel], and a vector apart from the next tile's, so that the
// rows of a product fall into different sets of the cache.
#define TILE_PITCH (POINTS * channels + LANES)

INLINE void transform_pixels(PARAMETERS, struct tile tile, float *transformed) {
    __typeof__(&*a) pixels[POINTS];
    FOR_ROLLED (int i = 0; i < POINTS; i++) pixels[i] = PIXEL(tile, i / SIDE, i % SIDE);
    for (index c = 0; c < channels; c += LANES) {
        FOR_UNROLLED (int y = 0; y < SIDE; y++) {
            // The rows 0 - 2, 1 + 2, 2 - 1 and 1 - 3, and then the columns likewise.
            int one = y == 0 ? 0 : y == 2 ? 2 : 1, other = y == 2 ? 1 : y == 3 ? 3 : 2;
            Sums row[SIDE];
            FOR_UNROLLED (int x = 0; x < SIDE; x++) {
                Sums first = PASTE(load_, TYPE_a)(pixels[one * SIDE + x] + c, 1, LANES);
                Sums second = PASTE(load_, TYPE_a)(pixels[other * SIDE + x] + c, 1, LANES);
                row[x] = y == 1 ? first + second : first - second;
            }
            Sums points[SIDE] = {row[0] - row[2], row[1] + row[2], row[2] - row[1],
                                 row[1] - row[3]};
            FOR_UNROLLED (int x = 0; x < SIDE; x++)
                *(Sums *)(transformed + (y * SIDE + x) * channels + c) = points[x];
        }
    }
}

// The points of row y, as [x][channel][WIDTH]. Three taps become g0, g0 + g1 + g2, g0 - g1 + g2 and
// g2. The halving of the middle two is left to transform_sums.
INLINE void transform_filters(global const float *panel, long length, int y, Sums *transformed) {
    long vectors = length / LANES;
    float sign = y == 1 ? 1 : -1;
    for (long at = 0; at < length; at += LANES, transformed++) {
        Sums taps[3];
#define TAP(row, x) load_f32(panel + ((row)*3 + (x)) * length + at, 1, LANES)
        FOR_UNROLLED (int x = 0; x < 3; x++)
            taps[x] = y == 0 || y == 3 ? TAP(y == 0 ? 0 : 2, x)
                                       : TAP(0, x) + TAP(2, x) + sign * TAP(1, x);
        transformed[0] = taps[0];
        transformed[vectors] = taps[0] + taps[2] + taps[1];
        transformed[2 * vectors] = taps[0] + taps[2] - taps[1];
        transformed[3 * vectors] = taps[2];
    }
}

INLINE void multiply(const float *pixels, long pitch, const Sums *filters, long length,
                     Sums (*results)[POINTS][VECTORS], int point) {
    Sums sums[ROWS][VECTORS];
    EACH_ROW EACH_VECTOR sums[i][j] = 0;
    for (long k = 0; k < length; k++)
        ADD_OUTER_PRODUCT(sums, ROWS, pixels[i * pitch + k], filters[k * VECTORS + j]);
    EACH_ROW EACH_VECTOR results[i][point][j] = sums[i][j];
}

#define FIRST_RESULT(m0, m1, m2) ((m0) + 0.5f * ((m1) + (m2)))
#define SECOND_RESULT(m1, m2, m3) (0.5f * ((m1) - (m2)) - (m3))

// Gives a tile's four results, row by row. Returns whether all are finite.
INLINE bool transform_sums(Sums (*points)[VECTORS], Sums (*results)[VECTORS]) {
    Sums zeros = 0;
    EACH_VECTOR {
        Sums halves[SIDE][2];
        FOR_UNROLLED (int y = 0; y < SIDE; y++) {
            Sums(*row)[VECTORS] = points + y * SIDE;
            halves[y][0] = FIRST_RESULT(row[0][j], row[1][j], row[2][j]);
            halves[y][1] = SECOND_RESULT(row[1][j], row[2][j], row[3][j]);
        }
        FOR_UNROLLED (int x = 0; x < 2; x++) {
            results[x][j] = FIRST_RESULT(halves[0][x], halves[1][x], halves[2][x]);
            results[2 + x][j] = SECOND_RESULT(halves[1][x], halves[2][x], halves[3][x]);
            zeros += (results[x][j] + results[2 + x][j]) * 0.0f;
        }
    }
    COMBINE_ACROSS(float, zero, zeros, a + b);
    return zero == 0;
}

INLINE void sum_plainly(PARAMETERS, struct tile tile, global const float *panel,
                        Sums (*results)[VECTORS]) {
    FOR_ROLLED (int n = 0; n < 4; n++) {
        Sums sums[VECTORS] = {0};
        FOR_ROLLED (int tap = 0; tap < 9; tap++) {
            __typeof__(&*a) pixel = PIXEL(tile, n / 2 + tap / 3, n % 2 + tap % 3);
            FOR_ROLLED (index c = 0; c < channels; c++)
                EACH_VECTOR sums[j] +=
                    PASTE(read_, TYPE_a)(pixel + c) *
                    load_f32(panel + (tap * channels + c) * WIDTH + j * LANES, 1, LANES);
        }
        EACH_VECTOR results[n][j] = sums[j];
    }
}

INLINE void finish_tile(PARAMETERS, struct tile tile, index column, Sums (*points)[VECTORS]) {
    Sums results[4][VECTORS];
    if (!transform_sums(points, results)) sum_plainly(ARGUMENTS, tile, b + column * depth, results);
    FOR_ROLLED (int n = 0; n < 4; n++) {
        int y = tile.y + n / 2, x = tile.x + n % 2;
        if (y < out_height && x < out_width)
            finish_row(ARGUMENTS, 0, (tile.image * out_height + y) * out_width + x, column,
                       results[n]);
    }
}

KERNEL {
    UNPACK_PARAMETERS
    index groups = CEIL_DIV(columns, group * WIDTH), item = GLOBAL_ID;
    index first_column = item % groups * group * WIDTH, first = item / groups * block;
    index across = CEIL_DIV(out_width, 2), down = CEIL_DIV(out_height, 2);
    int count = min(block, tile_count - first);

    struct tile tiles[LARGEST_BLOCK],
        next = {first / across / down, first / across % down * 2, first % across * 2};
    Sums pixel_memory[(POINTS * MOST_PIXELS) / LANES + LARGEST_BLOCK];
    float *pixels = (float *)pixel_memory;
    // The spare rows of the last product repeat the last tile.
    FOR_ROLLED (int t = 0; t < CEIL_DIV(count, ROWS) * ROWS; t++) {
        transform_pixels(ARGUMENTS, tiles[t] = next, pixels + t * TILE_PITCH);
        if (t + 1 >= count || (next.x += 2) < out_width) continue;
        next.x = 0;
        if ((next.y += 2) >= out_height) next.y = 0, next.image++;
    }

    Sums filters[SIDE * MOST_CHANNELS * VECTORS], points[LARGEST_BLOCK][POINTS][VECTORS];
    for (index column = first_column; column < min(first_column + group * WIDTH, columns);
         column += WIDTH) {
        FOR_ROLLED (int y = 0; y < SIDE; y++) {
            transform_filters(b + column * depth, channels * WIDTH, y, filters);
            FOR_ROLLED (int x = 0, point = y * SIDE; x < SIDE; x++, point++)
                FOR_ROLLED (int t = 0; t < count; t += ROWS)
                    multiply(pixels + t * TILE_PITCH + point * channels, TILE_PITCH,
                             filters + x * channels * VECTORS, channels, points + t, point);
        }
        FOR_ROLLED (int t = 0; t < count; t++) finish_tile(ARGUMENTS, tiles[t], column, points[t]);
    }
}
