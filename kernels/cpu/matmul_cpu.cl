// A product on a CPU. A work-item takes a band of rows of a, ROWS at a time, against a `group` of
// panels of b, which is packed as [panel][depth][WIDTH]. Taking the panels innermost writes each
// row of the result in order. Neighbouring work-items share their band if BAND_STAYS, and otherwise
// their panels.
#include "common/batches.cl"
#include "common/windows.cl"
#include "cpu/register_tile.cl"

// int8_cpu.cl has its own way to multiply, which takes several steps of the depth at once.
#ifndef STEP
#define STEP 1
#define LOAD_FIRST(at) PASTE(read_, TYPE_a)(at)
#define LOAD_SECONDS(at) PASTE(load_, TYPE_b)(at, 1, LANES)
#endif

#define TAKE_ROWS_STEP(height, k, offset)                                                          \
    ADD_OUTER_PRODUCT(sums, height, LOAD_FIRST(runs[i] + (offset)),                                \
                      LOAD_SECONDS(panel + (k)*WIDTH + j * LANES * STEP))
#define TAKE_STEP(k, offset) TAKE_ROWS_STEP(ROWS, k, offset)

#if WINDOWS
// Finding each tap's pixels takes longer than multiplying a few channels. So a shallow convolution
// lists where each step of the depth lies in a window, for the tiles that reach no padding.
#define MOST_LISTED 1024

INLINE void list_offsets(PARAMETERS, index *offsets) {
    struct cursor tap = {0, 0, 0, 0};
    FOR_ROLLED (index done = 0; done < depth; done += channels) {
        FOR_ROLLED (index k = 0; k < channels; k++) offsets[done + k] = tap.at + k * a_4;
        ADVANCE(tap, channels);
    }
}

// Finds the windows of a tile, dividing only where they begin a row of the result. Returns whether
// all lie within the image. Rows past the end repeat the last one.
INLINE bool find_windows(PARAMETERS, index row, struct cursor last_tap, struct cursor *lines) {
    struct cursor line = LINE_AT(row);
    bool are_inside = true;
    index x = row % out_width;
    FOR_ROLLED (int i = 0; i < ROWS; i++) {
        lines[i] = line;
        are_inside &= line.y >= 0 && line.x >= 0 && IS_INSIDE(line, last_tap);
        if (++row >= rows) continue;
        if (++x < out_width) line.x += stride_x, line.at += stride_x * a_3;
        else x = 0, line = LINE_AT(row);
    }
    return are_inside;
}
#endif

KERNEL {
    UNPACK_PARAMETERS
    if (STEP > 1) a_4 = 1; // Once the compiler knows this, all rows share one offset.
    index bands = CEIL_DIV(rows, band), groups = CEIL_DIV(columns, group * WIDTH), item = GLOBAL_ID;
    index first_row = (BAND_STAYS ? item / groups % bands : item % bands) * band;
    index first_column = (BAND_STAYS ? item % groups : item / bands % groups) * group * WIDTH;
    index batch = item / bands / groups, end_column = min(first_column + group * WIDTH, columns);
    a += MATRIX(a, batch);
    b += MATRIX(b, batch);
#if WINDOWS
    index offsets[MOST_LISTED];
    if (depth <= MOST_LISTED) list_offsets(ARGUMENTS, offsets);
    struct cursor last_tap = {0, (depth / channels / window_width - 1) * dilation_y,
                              (window_width - 1) * dilation_x, 0};
#else
    // The next work-item's panels, of which each step of the depth prefetches `pace` bytes.
    size_t ahead = (size_t)(b + end_column * depth);
#endif

    for (index row = first_row; row < min(first_row + band, rows); row += ROWS) {
#if WINDOWS
        struct cursor lines[ROWS];
        bool is_listed = find_windows(ARGUMENTS, row, last_tap, lines) && depth <= MOST_LISTED;
#endif
        for (index column = first_column; column < end_column; column += WIDTH) {
            __typeof__(&*b) panel = b + column * depth;
            __typeof__(&*a) runs[ROWS];
            Sums sums[ROWS][VECTORS], tile[ROWS][VECTORS];
            EACH_ROW EACH_VECTOR sums[i][j] = 0;
#if WINDOWS
            if (is_listed) {
                EACH_ROW runs[i] = a + lines[i].at;
                for (long k = 0; k < depth; k += STEP) TAKE_STEP(k, offsets[k]);
            }
            struct cursor tap = {0, 0, 0, 0};
            for (index done = 0; done < depth && !is_listed; done += channels) {
                EACH_ROW runs[i] = IS_INSIDE(lines[i], tap) ? a + (lines[i].at + tap.at) : padding;
                for (long k = 0; k < channels; k += STEP) TAKE_STEP(done + k, k * a_4);
                ADVANCE(tap, channels);
            }
#else
            EACH_ROW runs[i] = a + min(row + i, rows - 1) * a_3;
            bool is_half = rows - row <= ROWS / 2;
            for (long k = 0; k < depth && is_half; k += STEP) {
                __builtin_prefetch((const void *)(ahead += STEP * pace), 0, 2);
                TAKE_ROWS_STEP(ROWS / 2, k, k * a_4);
            }
            for (long k = 0; k < depth && !is_half && pace; k += STEP) {
                __builtin_prefetch((const void *)(ahead += STEP * pace), 0, 2);
                TAKE_STEP(k, k * a_4);
            }
            for (long k = 0; k < depth && !is_half && !pace; k += STEP) TAKE_STEP(k, k * a_4);
#endif
            EACH_ROW EACH_VECTOR tile[i][j] = sums[i][j];
            MANY_STORES FOR_ROLLED (int i = 0; i < min(rows - row, (index)ROWS); i++)
                finish_row(ARGUMENTS, batch, row + i, column, tile[i]);
        }
    }
}
