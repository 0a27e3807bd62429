// How a product reads its left operand. A convolution is a product whose rows are the windows of an
// image a [1][batch][height][width][channels], and whose depth runs through the taps of a window
// and then through the channels. An element lies at line + tap, unless that is in the padding.

struct spot {
    index at;
    int y, x, channel;
};

#if WINDOWS
#define IS_INSIDE(line, tap)                                                                       \
    ((uint)(line.y + tap.y) < (uint)height && (uint)(line.x + tap.x) < (uint)width)

INLINE struct spot window_at(index image, int y, int x, index down, index across) {
    struct spot line = {image + y * down + x * across, y, x, 0};
    return line;
}
#else
#define LINE_AT(row) ((struct spot){(row)*a_3, 0, 0, 0})
#define ADVANCE(tap, steps) tap.at += (steps)*a_4
#define IS_INSIDE(line, tap) true
#endif

#if WINDOWS && TURNED
// Rows and depth change places: a line is one tap of all windows, and a tap is a window, whose
// `channel` counts images. ADVANCE always goes as far as EXPECT_STEPS said, which spares dividing.
#define LINE_AT(row)                                                                               \
    window_at((row) % channels * a_4, (row) / channels / window_width * dilation_y - top,          \
              (row) / channels % window_width * dilation_x - left, a_2, a_3)
#define LOCATE(tap) tap.at = tap.channel * a_1 + tap.y * a_2 + tap.x * a_3
#define START_AT(tap, k)                                                                           \
    tap = (struct spot){0, (k) / out_width % out_height * stride_y, (k) % out_width * stride_x,    \
                        (k) / out_width / out_height};                                             \
    LOCATE(tap)
#define EXPECT_STEPS(steps)                                                                        \
    struct spot leap;                                                                              \
    START_AT(leap, steps)
#define ADVANCE(tap, steps)                                                                        \
    tap.x += leap.x, tap.y += leap.y, tap.channel += leap.channel;                                 \
    if (tap.x >= out_width * stride_x) tap.x -= out_width * stride_x, tap.y += stride_y;           \
    if (tap.y >= out_height * stride_y) tap.y -= out_height * stride_y, tap.channel++;             \
    LOCATE(tap)
#else
#define START_AT(tap, k)                                                                           \
    tap = (struct spot){0, 0, 0, 0};                                                               \
    ADVANCE(tap, k)
#define EXPECT_STEPS(steps)
#endif

#if WINDOWS && !TURNED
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
