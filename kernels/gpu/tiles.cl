// Which tile of a product a work-group computes.
#include "common/batches.cl"

struct tile {
    index batch, row, column;
};

// Neighbouring numbers cover bands of several tile rows, which keeps their operands in cache.
INLINE struct tile nth_tile(index number, index rows, index columns, int height, int width) {
    index down = CEIL_DIV(rows, height), across = CEIL_DIV(columns, width);
    index at = number % (down * across);
    index most = width > height ? 16 : 8, top = at / (most * across) * most;
    index band = min(down - top, most), inside = at - top * across;
    struct tile tile = {number / (down * across), (top + inside % band) * height,
                        inside / band * width};
    return tile;
}

INLINE struct tile find_tile(index rows, index columns, int height, int width) {
    return nth_tile(GROUP_ID, rows, columns, height, width);
}

// Narrows the arguments a, b and `depth` to one batch, and gives the depth at which its sums start.
// With IN_PARTS all batches share the operands, and each sums the next `span` of the depth.
#if IN_PARTS
#define ENTER_BATCH(batch) (depth = min(depth, (batch)*span + span), (batch)*span)
#else
#define ENTER_BATCH(batch) (a += MATRIX(a, batch), b += MATRIX(b, batch), 0)
#endif
