#include "daemon/compiler/templates/space_to_depth.h"

// The three axes from `y` on are the height, the width and the channels of an image or of filters.
// Pads them to `sizes` blocks, and moves the pixels of each block into the channels.
static tensor in_blocks(tensor x, int y, const int64_t *before, const int64_t *sizes,
                        const int64_t *block, tensor filler) {
    int64_t befores[MAX_RANK] = {0}, afters[MAX_RANK] = {0};
    for (int i = 0; i < 3; i++) {
        befores[y + i] = before[i];
        afters[y + i] = sizes[i] * block[i] - before[i] - size_of(x, y + i);
    }
    x = split_axis(split_axis(pad(x, befores, afters, filler), y + 1, block[1]), y, block[0]);
    return merge_axes(unary(COPY, move_axis(x, y + 1, y + 2)), y + 2, y + 5);
}

void move_space_to_depth(tensor product, int64_t run) {
    enum { LONGEST_STRIDE = 64 };
    const struct sliding_window *given = product->matmul.window;
    tensor image = product->operands[0], filters = product->operands[1];
    int64_t channels = size_of(image, COLUMN_AXIS);
    if (channels >= run || given->dilations[0] > 1 || given->dilations[1] > 1 ||
        MAX(given->strides[0], given->strides[1]) > LONGEST_STRIDE)
        return;
    const int64_t block[] = {given->strides[0], given->strides[1], 1};
    int64_t area = block[0] * block[1],
            padded = ROUND_UP(channels, run / common_divisor(run, area));
    int64_t taps[] = {CEIL_DIV(given->kernel[0], block[0]), CEIL_DIV(given->kernel[1], block[1]),
                      padded};
    int64_t depth = taps[0] * taps[1] * area * padded;
    if (depth >= given->kernel[0] * given->kernel[1] * run) return;

    const int64_t before[] = {given->before[0], given->before[1], 0};
    const int64_t blocks[] = {given->positions[0] - 1 + taps[0], given->positions[1] - 1 + taps[1],
                              padded};
    product->operands[0] =
        in_blocks(image, IMAGE_Y, before, blocks, block, like(image, given->filler));
    filters = split_axis(split_axis(filters, ROW_AXIS, channels), ROW_AXIS, given->kernel[1]);
    filters = in_blocks(filters, ROW_AXIS, (int64_t[3]){0}, taps, block, like(filters, 0));
    product->operands[1] = merge_axes(filters, ROW_AXIS, ROW_AXIS + 3);

    struct sliding_window window = {
        {taps[0], taps[1]}, {1, 1}, {1, 1}, {0, 0}, {given->positions[0], given->positions[1]}};
    product->matmul.window = arena_duplicate(&product->graph->arena, &window, sizeof window);
    product->matmul.depth = depth;
}
