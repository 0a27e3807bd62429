// Gradient and Detach, which training needs and ONNX's default domain lacks. Updates of variables
// need no operator: they are outputs that overwrite inputs.
#include "daemon/compiler/ir/custom_gradient.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/transforms/gradient.h"

static void expect_floats(struct operator_call *call, tensor x) {
    if (!type_is_float(x->type))
        graph_refute(call->graph, "%s gives %s, which has no gradient", x->label,
                     type_name(x->type));
}

static tensor missing_gradient(struct operator_call *call, tensor y, tensor x) {
    if (!count_of(x) || !count_of(y) || int_attribute(call, "allow_unused", 0))
        return broadcast(like(x, 0), x->shape);
    tensor obstacle = find_obstacle(y, x);
    if (!obstacle) graph_refute(call->graph, "%s does not depend on %s", y->label, x->label);
    graph_refute(call->graph, "no gradient reaches %s: %s has none", x->label, obstacle->label);
}

static tensor lower_gradient(struct operator_call *call) {
    size_t count = call->input_count - 1;
    if (call->output_count != count)
        refuse(call, "it has %zu outputs for %zu gradients", call->output_count, count);
    for (size_t i = 0; i <= count; i++) expect_floats(call, input(call, i));
    tensor y = input(call, 0), *xs = call->inputs + 1, *gradients = gradients_of(y, xs, count);
    for (size_t i = 0; i < count; i++) {
        if (!gradients[i]) gradients[i] = missing_gradient(call, y, xs[i]);
        set_output(call, i, gradients[i]);
    }
    return gradients[0];
}

static tensor lower_detach(struct operator_call *call) { return detach(input(call, 0)); }

OPERATOR_FAMILY(training) = {
    {"Gradient", lower_gradient, 2, MANY, MANY, "allow_unused", .domain = OWN_DOMAIN,
     .differentiates = true},
    {"Detach", lower_detach, 1, 1, 1, "", .domain = OWN_DOMAIN},
    {0},
};
