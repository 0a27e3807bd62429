#include "network.h"

// The convolution has no bias, since the norm's shift does that work.
static cld_value stage(cld_net *net, const char *convolution, const char *norm, cld_value x,
                       int64_t inputs, int64_t outputs) {
    x = cld_conv(net, convolution, x, inputs, outputs, CLD_SHAPE(3, 3),
                 CLD_LAYER_OPTIONS(.no_bias = 1, .padding = 1));
    x = cld_relu(cld_net_graph(net), cld_batch_norm(net, norm, x, outputs, NULL));
    return cld_max_pool(cld_net_graph(net), x, CLD_SHAPE(2, 2), NULL);
}

cld_value fashion_scores(cld_net *net, cld_value images, double dropout) {
    enum { FEATURES = 64 * (SIDE / 4) * (SIDE / 4), HIDDEN = 128 };
    cld_graph *graph = cld_net_graph(net);
    cld_value x = stage(net, "conv1", "norm1", images, 1, 32);
    x = stage(net, "conv2", "norm2", x, 32, 64);
    x = cld_linear(net, "hidden", CLD_OP(graph, "Flatten", x), FEATURES, HIDDEN, NULL);
    x = cld_dropout(net, cld_relu(graph, x), dropout);
    return cld_linear(net, "out", x, HIDDEN, CLASSES, NULL);
}
