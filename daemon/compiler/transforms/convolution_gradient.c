// Both gradients of a convolution. Each is a convolution again, and so runs on the tuned kernels.
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"
#include "daemon/compiler/transforms/gradient_rules.h"

// The product of the same image and another right operand, with windows and taps in each other's
// roles. It makes a filter gradient of a convolution, and the reverse.
static tensor swap_rows_and_depth(tensor product, tensor right) {
    struct graph *graph = product->graph;
    struct sliding_window window = *product->matmul.window;
    window.filter_gradient = !window.filter_gradient;
    struct node draft = {
        .primitive = MATMUL,
        product->type,
        .shape = product->operands[1]->shape,
        OPERANDS(product->operands[0], right),
        .matmul = {size_of(right, -2), arena_duplicate(&graph->arena, &window, sizeof window)}};
    return graph_add(graph, &draft);
}

// The filters' gradient from written-out patches. x is [batch, channels, height, width], g is
// [groups, batch, rows, columns, filters], and the result is [groups, kernel y, kernel x, channels,
// filters] in any shape.
static tensor by_patches(tensor x, tensor g, const struct geometry *geometry, bool depthwise) {
    tensor patches = patches_of(x, geometry, like(x, 0));
    if (!depthwise) {
        patches = split_into_groups(patches, CHANNELS, size_of(g, 0));
        patches = permute(patches, (int[]){1, 3, 4, 2, 0, 5, 6});
        return matmul(merge_axes(merge_axes(patches, 4, 7), 1, 4), merge_axes(g, 1, 4));
    }
    tensor products = multiply(widen(permute(patches, (int[]){2, 3, 0, 4, 5, 1})), widen(g));
    return cast(reduce(ADD, products, AXES(2, 5)), x->type);
}

static struct geometry geometry_of(const struct sliding_window *window) {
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
    const struct sliding_window *window = product->matmul.window;
    struct geometry geometry = geometry_of(window);
    tensor x = channels_first(groups_last(product->operands[0])), right = product->operands[1];
    int64_t groups = size_of(product, 0), filters = size_of(product, -1);
    tensor weights = reshape(window->filter_gradient ? gradient : right,
                             SHAPE(groups, window->kernel[0], window->kernel[1],
                                   window->depthwise ? 1 : size_of(x, CHANNELS) / groups, filters));
    tensor g =
        reshape(window->filter_gradient ? right : gradient,
                SHAPE(groups, size_of(x, 0), window->positions[0], window->positions[1], filters));
    tensor image = convolve_transposed(
        channels_first(groups_last(g)), permute(groups_last(weights), (int[]){3, 2, 0, 1}),
        &geometry, window->depthwise ? filters : groups, x->shape.dims + FIRST_SPATIAL);
    gradients[0] = groups_first(channels_last(image), groups);

    // Up to this many taps are cheap to write out, and would fill little of a tile once padded.
    enum { FEW_TAPS = 32 };
    bool has_few_taps = !window->filter_gradient && size_of(right, -2) <= FEW_TAPS;
    gradients[1] = window->depthwise || groups > 1 || has_few_taps
                       ? reshape(by_patches(x, g, &geometry, window->depthwise), right->shape)
                       : swap_rows_and_depth(product, gradient);
}
