// How a product reads its left operand, a. A convolution is an implicit GEMM: a product whose rows
// are the windows of the image a [1][batch][height][width][channels], and whose depth runs through
// the taps of a window and then through the channels.
//
// An element is found by two cursors: `line` for its row, and `tap` for its depth. It lies at
// line.at + tap.at, unless IS_INSIDE says that it is in the padding.

struct cursor {
    index at;
    int y, x, channel;
};

// Mesa 25 miscompiles the assignment of a whole struct to an element of an array.
#define SET_CURSOR(cursor_, value)                                                                 \
    do {                                                                                           \
        struct cursor given = value;                                                               \
        cursor_.at = given.at, cursor_.y = given.y, cursor_.x = given.x;                           \
        cursor_.channel = given.channel;                                                           \
    } while (0)

#if WINDOWS
#define IS_INSIDE(line, tap)                                                                       \
    ((uint)(line.y + tap.y) < (uint)height && (uint)(line.x + tap.x) < (uint)width)

INLINE struct cursor window_at(index image, int y, int x, index down, index across) {
    struct cursor line = {image + y * down + x * across, y, x, 0};
    return line;
}
#else
#define LINE_AT(row) ((struct cursor){(row)*a_3, 0, 0, 0})
#define ADVANCE(tap, steps) tap.at += (steps)*a_4
#define IS_INSIDE(line, tap) true
#endif

#if WINDOWS && FILTER_GRADIENT
// In the gradient of filters, rows and depth change places: `line` is one tap of all windows, and
// `tap` is a window, whose `channel` counts images. ADVANCE always goes as far as EXPECT_STEPS
// said, which spares dividing.
#define LINE_AT(row)                                                                               \
    window_at((row) % channels * a_4, (row) / channels / window_width * dilation_y - top,          \
              (row) / channels % window_width * dilation_x - left, a_2, a_3)
#define LOCATE(tap) tap.at = tap.channel * a_1 + tap.y * a_2 + tap.x * a_3
#define START_AT(tap, k)                                                                           \
    SET_CURSOR(tap, ((struct cursor){0, (k) / out_width % out_height * stride_y,                   \
                                     (k) % out_width * stride_x, (k) / out_width / out_height}));  \
    LOCATE(tap)
#define EXPECT_STEPS(steps)                                                                        \
    struct cursor increment;                                                                       \
    START_AT(increment, steps)
#define ADVANCE(tap, steps)                                                                        \
    tap.x += increment.x, tap.y += increment.y, tap.channel += increment.channel;                  \
    if (tap.x >= out_width * stride_x) tap.x -= out_width * stride_x, tap.y += stride_y;           \
    if (tap.y >= out_height * stride_y) tap.y -= out_height * stride_y, tap.channel++;             \
    LOCATE(tap)
#else
#define START_AT(tap, k)                                                                           \
    SET_CURSOR(tap, ((struct cursor){0, 0, 0, 0}));                                                \
    ADVANCE(tap, k)
#define EXPECT_STEPS(steps)
#endif

#if WINDOWS && !FILTER_GRADIENT
#define LINE_AT(row)                                                                               \
    window_at((row) / out_width / out_height * a_1,                                                \
              (row) / out_width % out_height * stride_y - top,                                     \
              (row) % out_width * stride_x - left, a_2, a_3)
#define ADVANCE(tap, steps)                                                                        \
    for (tap.channel += steps; tap.channel >= channels; tap.channel -= channels) {                 \
        tap.x += dilation_x;                                                                       \
        if (tap.x == window_width * dilation_x) tap.x = 0, tap.y += dilation_y;                    \
    }                                                                                              \
    tap.at = tap.y * a_2 + tap.x * a_3 + tap.channel * a_4
#endif
