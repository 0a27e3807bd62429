#include "daemon/compiler/ir/evaluate.h"

#include <assert.h>
#include <math.h>

#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/recurrence.h"

// What a convolution multiplies with element [k, column] of its filters, for the window `row`.
static double tap_of(const struct node *product, int64_t row, int64_t k, int64_t column) {
    const struct sliding_window *window = product->matmul.window;
    const struct node *image = product->operands[0];
    int64_t height = image->shape.dims[2], width = image->shape.dims[3];
    int64_t channels = image->shape.dims[4], tap = window->depthwise ? k : k / channels;
    int64_t across = row % window->positions[1], down = row / window->positions[1];
    int64_t y = down % window->positions[0] * window->strides[0] - window->before[0] +
                tap / window->kernel[1] * window->dilations[0];
    int64_t x = across * window->strides[1] - window->before[1] +
                tap % window->kernel[1] * window->dilations[1];
    if (y < 0 || y >= height || x < 0 || x >= width) return 0;
    int64_t pixel = (down / window->positions[0] * height + y) * width + x;
    return image->known[pixel * channels + (window->depthwise ? column : k % channels)].real;
}

static void multiply_matrices(const struct node *product, union scalar *sums) {
    struct product_sizes sizes = sizes_of(product);
    const union scalar *a = product->operands[0]->known;
    bool is_depthwise = form_of(product) == FORM_DEPTHWISE;
    assert(!is_filter_gradient(product));
    for (int64_t row = 0; row < sizes.batches * sizes.rows; row++, sums += sizes.columns) {
        const union scalar *b =
            product->operands[1]->known + row / sizes.rows * sizes.depth * sizes.columns;
        for (int64_t k = 0; k < sizes.depth; k++) {
            double x =
                product->matmul.window ? tap_of(product, row, k, 0) : a[row * sizes.depth + k].real;
            for (int64_t column = 0; column < sizes.columns; column++) {
                if (is_depthwise) x = tap_of(product, row, k, column);
                sums[column].real += x * b[k * sizes.columns + column].real;
            }
        }
    }
}

static const union scalar *elements_of(const struct node *node) {
    if (node->primitive == COPY) return node->operands[0]->known;
    if (node->primitive == ATTENTION) return evaluate(decompose_attention(attention_of(node)));
    if (node->primitive == LITERAL)
        return fold_bytes(node->graph, node->type, node->data.bytes, count_of(node));
    union scalar *elements = ARENA_NEW(&node->graph->arena, union scalar, count_of(node));
    if (node->primitive == RECURRENCE) {
        recur_on_host(node, elements);
        return elements;
    }
    if (node->primitive == DEQUANTIZE) dequantize_on_host(node, elements);
    // Nothing reads the bytes of packed blocks on the host.
    if (node->primitive == DEQUANTIZE || node->primitive == PACK_BLOCKS) return elements;
    if (node->primitive != MATMUL && node->primitive != EXP)
        return fold_to(node, elements) ? elements : NULL;
    if (node->primitive == MATMUL) multiply_matrices(node, elements);
    for (int64_t i = 0; i < count_of(node); i++) {
        if (node->primitive == EXP) elements[i].real = exp(node->operands[0]->known[i].real);
        elements[i] = scalar_narrow(node->type, elements[i]);
    }
    return elements;
}

const union scalar *evaluate(struct node *result) {
    node_list order = graph_order(result->graph, &(node_list){&result, 1});
    for (size_t i = 0; i < order.count; i++) {
        struct node *node = order.items[i];
        if (!node->known) node->known = elements_of(node);
        assert(node->known);
    }
    return result->known;
}
