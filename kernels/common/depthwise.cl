// A convolution in which each channel has a filter of its own, b [taps][channels], on any device.
// Vectors run along the channels.
#include "common/windows.cl"

#if COMPUTES_VECTORS
#define RUN LANES
#define Run VECTOR(Sum)
#define READ_RUN(x, at) LOAD(x, at, 1, count)
#else
#define RUN 1
#define Run Sum
#define READ_RUN READ
#endif

// Only in an int8 product can the padding be other than 0.
#ifdef FILLER
#define READ_CODES(x, at) PASTE(convert_, Run)(READ_RUN(x, at))
#define ADD_TAP(is_inside, pixel, weight)                                                          \
    sum += (is_inside ? READ_CODES(a, pixel) : (Run)FILLER) * READ_CODES(b, weight)
#else
#define ADD_TAP(is_inside, pixel, weight)                                                          \
    if (is_inside) sum += READ_RUN(a, pixel) * READ_RUN(b, weight)
#endif

INLINE void filter(PARAMETERS, index row, struct cursor line, index column) {
    int count = min(columns - column, (index)RUN);
    Run sum = 0;
    struct cursor tap = {0, 0, 0, 0};
    for (index k = 0; k < depth; k += window_width, tap.y += dilation_y) {
        tap.x = 0;
        for (index j = 0; j < window_width; j++, tap.x += dilation_x)
            ADD_TAP(IS_INSIDE(line, tap), line.at + tap.y * a_2 + tap.x * a_3 + column,
                    (k + j) * b_3 + column);
    }
    compute(ARGUMENTS, 0, row, column, count, sum);
}

KERNEL {
    UNPACK_PARAMETERS
#if ON_CPU
    // A work-item takes `runs_each` runs of channels, pixel after pixel.
    index first = GLOBAL_ID * runs_each, left_over = min(runs_each, runs - first);
    index across = CEIL_DIV(columns, RUN), column = first % across * RUN;
    for (index row = first / across; left_over; row++, column = 0) {
        struct cursor line = LINE_AT(row);
        for (; left_over && column < columns; left_over--, column += RUN)
            filter(ARGUMENTS, row, line, column);
    }
#else
    index point = GLOBAL_ID * RUN, row = point / columns;
    if (row < rows) filter(ARGUMENTS, row, LINE_AT(row), point % columns);
#endif
}
