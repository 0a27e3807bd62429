// The gradient of a convolution's filters is a product whose depth runs over the image's windows. A
// template that can read them so gets the image with aligned channels. For any other template the
// product becomes an ordinary convolution.
#include "daemon/compiler/passes/product_walk.h"
#include "daemon/compiler/templates/packing.h"

// Padding the channels adds rows to the product, which are sliced off again.
static void align_image(tensor product, int64_t run) {
    tensor image = product->operands[0], aligned = with_aligned_channels(image, run);
    if (aligned == image) return;
    int64_t channels = size_of(image, COLUMN_AXIS), padded = size_of(aligned, COLUMN_AXIS);
    tensor taps =
        resized_product(product, ROW_AXIS, size_of(product, ROW_AXIS) / channels * padded);
    taps->operands[0] = aligned;
    replace_node(product, slice(split_axis(taps, ROW_AXIS, padded), ROW_AXIS + 1, 0, channels, 1));
}

// The gradient is a very deep sum with few results, so the batch is taken in parts. The parts run
// side by side, and each is small enough for a cache. The images become channels, of which the
// kernels like at least eight.
static int64_t images_per_part(int64_t batch, int64_t windows) {
    enum { FEWEST_IMAGES = 8, DEPTH = 2048 };
    int64_t images = batch;
    while (images % 2 == 0 && images / 2 % FEWEST_IMAGES == 0 && images * windows > DEPTH)
        images /= 2;
    return images;
}

// The batch and the channels change roles, and so do the windows and their taps. The result is a
// convolution whose filters are the right operand, at the price of a copy of each operand.
static void make_ordinary_convolution(tensor product) {
    struct graph *graph = product->graph;
    const struct sliding_window *window = product->matmul.window;
    struct sliding_window swapped = {0};
    for (int i = 0; i < 2; i++) {
        swapped.kernel[i] = window->positions[i];
        swapped.positions[i] = window->kernel[i];
        swapped.strides[i] = window->dilations[i];
        swapped.dilations[i] = window->strides[i];
        swapped.before[i] = window->before[i];
    }
    tensor x = squeeze(product->operands[0], AXIS(0));
    int64_t channels = size_of(x, -1), filters = size_of(product, -1);
    int64_t windows = window->positions[0] * window->positions[1];
    int64_t images = images_per_part(size_of(x, 0), windows), parts = size_of(x, 0) / images;
    tensor image = permute(split_axis(x, 0, images), (int[]){0, 4, 2, 3, 1});
    tensor g = reshape(product->operands[1], SHAPE(parts, images, windows, filters));
    tensor kernel = merge_axes(move_axis(g, 1, 2), 1, 3);
    struct node draft = {
        .primitive = MATMUL,
        x->type,
        .shape = SHAPE(parts, 1, 1, size_of(product, ROW_AXIS), filters),
        OPERANDS(image, unsqueeze(kernel, AXES(1, 3))),
        .matmul = {size_of(kernel, 1), arena_duplicate(&graph->arena, &swapped, sizeof swapped)}};
    tensor sums = sum_of_parts(graph_add(graph, &draft));
    sums = reshape(sums, SHAPE(channels, window->kernel[0], window->kernel[1], filters));
    replace_node(product, move_axis(sums, 0, 2));
}

static bool rewrite_filter_gradient(tensor product, const struct compile_options *options) {
    if (!is_filter_gradient(product)) return false;
    int channels = find_template(product, options)->filter_gradient_channels;
    if (channels) align_image(product, channels);
    else make_ordinary_convolution(product);
    return true;
}

bool rewrite_filter_gradients(struct compilation *compilation) {
    return rewrite_products(compilation, rewrite_filter_gradient);
}
