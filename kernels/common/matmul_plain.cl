// Any product or convolution on any device, one sum to a work-item. It is slow, and serves where a
// driver gets the other templates wrong, so it asks as little of a compiler as it can.
#include "common/batches.cl"

#ifndef FILLER
#define FILLER 0
#endif

KERNEL {
    UNPACK_PARAMETERS
    index point = GLOBAL_ID;
    if (point >= points) return;
    index column = point % columns, row = point / columns % rows, batch = point / columns / rows;
    a += MATRIX(a, batch);
    b += MATRIX(b, batch);

    Sum sum = 0;
    for (index k = 0; k < depth; k++) {
#if WINDOWS
        index tap = DEPTHWISE ? k : k / channels, channel = DEPTHWISE ? column : k % channels;
        index y = row / out_width % out_height * stride_y - top + tap / window_width * dilation_y;
        index x = row % out_width * stride_x - left + tap % window_width * dilation_x;
        Sum first = FILLER;
        if (y >= 0 && y < height && x >= 0 && x < width)
            first = READ(a, row / out_width / out_height * a_1 + y * a_2 + x * a_3 + channel * a_4);
#else
        Sum first = READ(a, row * a_3 + k * a_4);
#endif
        sum += first * READ(b, k * b_3 + column * b_4);
    }
    compute(ARGUMENTS, batch, row, column, 1, sum);
}
