// Both gradients of a convolution. Each is a convolution again, and so runs on the tuned kernels.
#include "daemon/graph/channels.h"
#include "daemon/graph/convolution.h"
#include "daemon/graph/gradient.h"

enum { FILTERS = 0 };

// The image's gradient

bool suits_phases(tensor x, tensor weights, const struct geometry *geometry, int64_t groups,
                  const int64_t *image) {
    bool depthwise = groups == size_of(weights, FILTERS) && size_of(weights, CHANNELS) == 1;
    bool suits = geometry->rank <= 2 && (groups == 1 || depthwise) && count_of(x) &&
                 count_of(weights) && x->type == weights->type && type_is_float(x->type);
    for (int i = 0; suits && i < geometry->rank; i++) {
        int64_t stride = geometry->strides[i];
        // A stride that is much longer than the kernel would leave most phases all zeros.
        suits = image[i] > 0 && geometry->before[i] >= 0 &&
                (stride == 1 ||
                 (groups == 1 && geometry->dilations[i] == 1 && stride <= 2 * geometry->kernel[i]));
    }
    return suits;
}

// Pixel q * stride + r of the padded image meets the taps t * stride + r of the windows q - t. So
// each phase r is a convolution of stride 1, and the phases can be further filters of a single one.
tensor convolve_by_phases(tensor x, tensor weights, const struct geometry *geometry, int64_t groups,
                          const int64_t *image) {
    int rank = geometry->rank;
    struct geometry inverse = *geometry;
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int64_t stride = geometry->strides[i], first = geometry->before[i] / stride;
        inverse.kernel[i] = CEIL_DIV(geometry->kernel[i], stride);
        inverse.strides[i] = 1;
        inverse.before[i] = window_extent(&inverse, i) - 1 - first;
        inverse.positions[i] = (geometry->before[i] + image[i] - 1) / stride + 1 - first;
        after[FIRST_SPATIAL + i] = inverse.kernel[i] * stride - geometry->kernel[i];
    }

    // From [filters, channels, kernel...] to [phases..., channels, filters, taps...].
    int64_t channels = groups == 1 ? size_of(weights, CHANNELS) : groups;
    tensor filters = pad(weights, before, after, like(weights, 0));
    if (groups == 1) filters = move_axis(filters, CHANNELS, FILTERS);
    for (int i = 0; i < rank; i++) {
        int axis = FIRST_SPATIAL + 2 * i;
        filters = split_axis(filters, axis, geometry->strides[i]);
        filters = move_axis(flip(filters, axis), axis + 1, i);
    }
    tensor y = channels_last(convolve(x, merge_axes(filters, 0, rank + 1), &inverse, groups));

    // From [batch, positions..., phases..., channels] to [batch, pixels..., channels].
    struct shape shape = y->shape;
    shape.rank--;
    for (int i = 0; i < rank; i++) append_dim(x->graph, &shape, geometry->strides[i]);
    append_dim(x->graph, &shape, channels);
    y = reshape(y, shape);
    for (int i = 0; i < rank; i++) y = move_axis(y, 1 + rank + i, 2 + 2 * i);
    for (int i = 0; i < rank; i++) y = merge_axes(y, 1 + i, 3 + i);
    for (int i = 0; i < rank; i++)
        y = slice(y, 1 + i, geometry->before[i] % geometry->strides[i], image[i], 1);
    return channels_first(y);
}

// The weights' gradient. Here x is [batch, channels, height, width], g is [batch, rows, columns,
// filters], and the result is [kernel y, kernel x, channels, filters].

// It is a very deep sum with few results, so the batch is taken in parts. They can then run side by
// side, and each is small enough for a cache. The kernels like at least eight images in a row.
static int64_t images_per_part(int64_t batch, int64_t windows) {
    enum { FEWEST_IMAGES = 8, DEPTH = 2048 };
    int64_t images = batch;
    while (images % 2 == 0 && images / 2 % FEWEST_IMAGES == 0 && images * windows > DEPTH)
        images /= 2;
    return images;
}

// The batch and the channels change roles, and so do the windows and their taps: g is the kernel.
static tensor correlate(tensor x, tensor g, const struct sliding *window) {
    struct graph *graph = x->graph;
    struct sliding swapped = {0};
    for (int i = 0; i < 2; i++) {
        swapped.kernel[i] = window->positions[i];
        swapped.positions[i] = window->kernel[i];
        swapped.strides[i] = window->dilations[i];
        swapped.dilations[i] = window->strides[i];
        swapped.before[i] = window->before[i];
    }
    int64_t images = images_per_part(size_of(x, 0), size_of(g, 1) * size_of(g, 2));
    tensor image = move_axis(split_axis(x, 0, images), 1, -1);
    tensor kernel = merge_axes(move_axis(split_axis(g, 0, images), 1, 3), 1, 4);
    int64_t parts = size_of(image, 0), channels = size_of(x, CHANNELS), filters = size_of(g, -1);
    struct node draft = {
        .primitive = MATMUL,
        x->type,
        .shape = SHAPE(parts, 1, 1, channels * window->kernel[0] * window->kernel[1], filters),
        OPERANDS(image, unsqueeze(kernel, AXES(1, 3))),
        .matmul = {size_of(kernel, 1), arena_duplicate(&graph->arena, &swapped, sizeof swapped)}};
    tensor sums = cast(reduce(ADD, widen(graph_add(graph, &draft)), AXIS(0)), x->type);
    sums = reshape(sums, SHAPE(channels, window->kernel[0], window->kernel[1], filters));
    return move_axis(sums, 0, 2);
}

static tensor of_weights(tensor x, tensor g, const struct sliding *window,
                         const struct geometry *geometry) {
    // With so few taps, writing them all out moves fewer bytes than rearranging g would.
    enum { FEW_TAPS = 32 };
    int64_t taps = size_of(x, CHANNELS) * window->kernel[0] * window->kernel[1];
    if (!window->depthwise && taps > FEW_TAPS) return correlate(x, g, window);
    tensor patches = patches_of(x, geometry, like(x, 0));
    if (!window->depthwise) {
        patches = permute(patches, (int[]){2, 3, 1, 0, 4, 5});
        return matmul(merge_axes(merge_axes(patches, 3, 6), 0, 3), merge_axes(g, 0, 3));
    }
    tensor products = multiply(widen(permute(patches, (int[]){2, 3, 0, 4, 5, 1})), widen(g));
    return cast(reduce(ADD, products, AXES(2, 5)), x->type);
}

static struct geometry geometry_of(const struct sliding *window) {
    struct geometry geometry = {2};
    for (int i = 0; i < 2; i++) {
        geometry.kernel[i] = window->kernel[i];
        geometry.strides[i] = window->strides[i];
        geometry.dilations[i] = window->dilations[i];
        geometry.before[i] = window->before[i];
        geometry.positions[i] = window->positions[i];
    }
    return geometry;
}

// Only what correlate makes has more than one part.
void differentiate_convolution(tensor product, tensor gradient, tensor *gradients) {
    const struct sliding *window = product->matmul.window;
    struct geometry geometry = geometry_of(window);
    int64_t parts = size_of(product, 0), filters = size_of(product, -1);
    tensor *images = ARENA_NEW(&product->graph->arena, tensor, 2 * parts),
           *kernels = images + parts;
    for (int64_t i = 0; i < parts; i++) {
        tensor x = channels_first(pick(product->operands[0], 0, i));
        tensor kernel = slice(product->operands[1], 0, i, 1, 1);
        tensor weights =
            reshape(kernel, SHAPE(window->kernel[0], window->kernel[1],
                                  window->depthwise ? 1 : size_of(x, CHANNELS), filters));
        tensor g = reshape(pick(gradient, 0, i), SHAPE(size_of(x, 0), window->positions[0],
                                                       window->positions[1], filters));
        tensor image =
            convolve_transposed(channels_first(g), permute(weights, (int[]){3, 2, 0, 1}), &geometry,
                                window->depthwise ? filters : 1, x->shape.dims + FIRST_SPATIAL);
        images[i] = unsqueeze(channels_last(image), AXIS(0));
        kernels[i] = reshape(of_weights(x, g, window, &geometry), kernel->shape);
    }
    gradients[0] = concat(images, parts, 0);
    gradients[1] = concat(kernels, parts, 0);
}
