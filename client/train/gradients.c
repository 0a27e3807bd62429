// Gradients and losses, which need no net.
#include "client/train/net.h"

#include <stdlib.h>

void cld_grads(cld_graph *graph, cld_value y, size_t count, const cld_value *xs,
               cld_value *gradients) {
    if (!count) return;
    cld_value *inputs = xs ? calloc(count + 1, sizeof *inputs) : NULL;
    if (!xs) graph_refuse(graph, "cld_grads was given NULL");
    else if (!inputs) cld_graph_fail(graph, CLD_NO_MEMORY, "out of memory");
    for (size_t i = 0; inputs && i <= count; i++) inputs[i] = i ? xs[i - 1] : y;
    cld_node(graph, OWN_OPERATOR("Gradient"), count + 1, inputs, count, gradients);
    free(inputs);
}

cld_value cld_grad(cld_graph *graph, cld_value y, cld_value x) {
    cld_value gradient;
    cld_grads(graph, y, 1, &x, &gradient);
    return gradient;
}

cld_value cld_detach(cld_graph *graph, cld_value x) {
    cld_value detached;
    cld_node(graph, OWN_OPERATOR("Detach"), 1, &x, 1, &detached);
    return detached;
}

cld_value cld_cross_entropy(cld_graph *graph, cld_value scores, cld_value labels) {
    scores = with_int(graph, CLD_OP(graph, "Flatten", scores), "axis", -1);
    labels = cld_reshape(graph, labels, CLD_SHAPE(CLD_ANY));
    return with_int(graph, CLD_OP(graph, "SoftmaxCrossEntropyLoss", scores, labels), "ignore_index",
                    CLD_IGNORED_LABEL);
}

cld_value cld_squared_error(cld_graph *graph, cld_value x, cld_value target) {
    cld_value error = cld_sub(graph, x, target);
    return with_int(graph, CLD_OP(graph, "ReduceMean", cld_mul(graph, error, error)), "keepdims",
                    0);
}
