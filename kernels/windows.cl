// How a product reads its left operand. A convolution is a product whose rows are the windows of an
// image a [1][batch][height][width][channels], and whose depth runs through the taps of a window
// and then through the channels. An element lies at line + tap, unless that is in the padding.

struct spot {
    index at;
    int y, x, channel;
};

#if WINDOWS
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

#define FIRST_TAP(tap, k)                                                                          \
    struct spot tap = {0, 0, 0, 0};                                                                \
    ADVANCE(tap, k)
