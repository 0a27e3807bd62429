// Both gradients of a convolution. Each is a convolution again, and so runs on the tuned kernels.
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolution.h"
#include "daemon/compiler/ir/gradient.h"

enum { FILTERS = 0 };

// The image's gradient

bool suits_phases(tensor x, tensor weights, const struct geometry *geometry, int64_t groups,
                  const int64_t *image) {
    bool depthwise = groups == size_of(weights, FILTERS) && size_of(weights, CHANNELS) == 1;
    bool suits = geometry->rank <= 2 && (groups == 1 || depthwise) && count_of(x) &&
                 count_of(weights) && x->type == weights->type && type_is_float(x->type);
    for (int i = 0; suits && i < geometry->rank; i++) {
        int64_t stride = geometry->strides[i];
        // A stride that is much longer than the kernel would leave most pixels zeros.
        suits = image[i] > 0 && geometry->before[i] >= 0 &&
                (stride == 1 ||
                 (groups == 1 && geometry->dilations[i] == 1 && stride <= 2 * geometry->kernel[i]));
    }
    return suits;
}

// Pixel q * stride + r of the padded image meets the taps t * stride + r of the windows q - t. So
// each phase r is a convolution of stride 1, and the phases can be further filters of a single one.
// Phases beyond a short kernel meet no tap.
tensor convolve_by_phases(tensor x, tensor weights, const struct geometry *geometry, int64_t groups,
                          const int64_t *image) {
    int rank = geometry->rank;
    struct geometry inverse = *geometry;
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, phases[MAX_RANK];
    for (int i = 0; i < rank; i++) {
        phases[i] = MIN(geometry->strides[i], geometry->kernel[i]);
        int64_t stride = geometry->strides[i], first = geometry->before[i] / stride;
        inverse.kernel[i] = CEIL_DIV(geometry->kernel[i], stride);
        inverse.strides[i] = 1;
        inverse.before[i] = window_extent(&inverse, i) - 1 - first;
        inverse.positions[i] = (geometry->before[i] + image[i] - 1) / stride + 1 - first;
        after[FIRST_SPATIAL + i] = inverse.kernel[i] * phases[i] - geometry->kernel[i];
    }

    // From [filters, channels, kernel...] to [phases..., channels, filters, taps...].
    int64_t channels = groups == 1 ? size_of(weights, CHANNELS) : groups;
    tensor filters = pad(weights, before, after, like(weights, 0));
    if (groups == 1) filters = move_axis(filters, CHANNELS, FILTERS);
    for (int i = 0; i < rank; i++) {
        int axis = FIRST_SPATIAL + 2 * i;
        filters = split_axis(filters, axis, phases[i]);
        filters = move_axis(flip(filters, axis), axis + 1, i);
    }
    tensor y = channels_last(convolve(x, merge_axes(filters, 0, rank + 1), &inverse, groups));

    // From [batch, positions..., phases..., channels] to [batch, pixels..., channels].
    struct shape shape = y->shape;
    shape.rank--;
    for (int i = 0; i < rank; i++) append_dim(x->graph, &shape, phases[i]);
    append_dim(x->graph, &shape, channels);
    int64_t untapped[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) untapped[1 + rank + i] = geometry->strides[i] - phases[i];
    y = pad(reshape(y, shape), before, untapped, like(y, 0));
    for (int i = 0; i < rank; i++) y = move_axis(y, 1 + rank + i, 2 + 2 * i);
    for (int i = 0; i < rank; i++) y = merge_axes(y, 1 + i, 3 + i);
    for (int i = 0; i < rank; i++)
        y = slice(y, 1 + i, geometry->before[i] % geometry->strides[i], image[i], 1);
    return channels_first(y);
}

// The weights' gradient

// The product of the same image with its windows turned the other way, and another right operand.
static tensor turned_product(tensor product, tensor right) {
    struct graph *graph = product->graph;
    struct sliding window = *product->matmul.window;
    window.turned = !window.turned;
    struct node draft = {
        .primitive = MATMUL,
        product->type,
        .shape = product->operands[1]->shape,
        OPERANDS(product->operands[0], right),
        .matmul = {size_of(right, -2), arena_duplicate(&graph->arena, &window, sizeof window)}};
    return graph_add(graph, &draft);
}

// Here x is [batch, channels, height, width], g is [batch, rows, columns, filters], and the result
// is [kernel y, kernel x, channels, filters].
static tensor by_patches(tensor x, tensor g, const struct geometry *geometry, bool depthwise) {
    tensor patches = patches_of(x, geometry, like(x, 0));
    if (!depthwise) {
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

// Of the right operand and the gradient, one has a row for each tap and the other for each window.
void differentiate_convolution(tensor product, tensor gradient, tensor *gradients) {
    const struct sliding *window = product->matmul.window;
    struct geometry geometry = geometry_of(window);
    tensor x = channels_first(squeeze(product->operands[0], AXIS(0))), right = product->operands[1];
    int64_t filters = size_of(product, -1);
    tensor weights = reshape(window->turned ? gradient : right,
                             SHAPE(window->kernel[0], window->kernel[1],
                                   window->depthwise ? 1 : size_of(x, CHANNELS), filters));
    tensor g = reshape(window->turned ? right : gradient,
                       SHAPE(size_of(x, 0), window->positions[0], window->positions[1], filters));
    tensor image =
        convolve_transposed(channels_first(g), permute(weights, (int[]){3, 2, 0, 1}), &geometry,
                            window->depthwise ? filters : 1, x->shape.dims + FIRST_SPATIAL);
    gradients[0] = unsqueeze(channels_last(image), AXIS(0));

    // So few taps are cheap to write out, and would fill little of a tile once padded.
    enum { FEW_TAPS = 32 };
    gradients[1] = window->depthwise || (!window->turned && size_of(right, -2) <= FEW_TAPS)
                       ? reshape(by_patches(x, g, &geometry, window->depthwise), right->shape)
                       : turned_product(product, gradient);
}
