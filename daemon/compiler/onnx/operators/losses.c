// Classification losses, over scores [batch, class, ...] and labels [batch, ...].
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/normalization.h"

static tensor total(tensor x) { return reshape(reduce(ADD, x, AXES(0, rank_of(x))), SCALAR); }

static tensor class_weights(struct operator_call *call, tensor scores, tensor labels) {
    if (!optional_input(call, 2)) return broadcast(like(scores, 1), labels->shape);
    tensor weights = ranked_input(call, 2, 1);
    graph_match(call->graph, size_of(scores, 1), size_of(weights, 0), "the classes differ", scores,
                weights);
    return cast(gather(weights, labels, 0), scores->type);
}

static tensor negative_log_likelihood(struct operator_call *call, tensor logs) {
    tensor labels = cast(input(call, 1), CLD_I64), zero = like(logs, 0);
    graph_match(call->graph, rank_of(logs), rank_of(labels) + 1, "ranks differ", logs, labels);
    for (int i = 0; i < rank_of(labels); i++)
        graph_match(call->graph, size_of(logs, i ? i + 1 : 0), size_of(labels, i), "sizes differ",
                    logs, labels);
    tensor ignored = has_attribute(call, "ignore_index")
                         ? equal(labels, integer(call->graph, required_int(call, "ignore_index")))
                         : number(call->graph, CLD_BOOL, 0);
    labels = check_index(where(ignored, like(labels, 0), labels), size_of(logs, 1));

    tensor picked = squeeze(gather_elements(logs, unsqueeze(labels, AXIS(1)), 1), AXIS(1));
    tensor weights = where(ignored, zero, class_weights(call, logs, labels));
    tensor losses = where(ignored, zero, unary(NEGATE, multiply(picked, weights)));
    enum { MEAN, SUM, NONE } reduction = choice_attribute(call, "reduction", "mean sum none");
    if (reduction != NONE) losses = total(losses);
    return as_output(call, reduction == MEAN ? divide(losses, total(weights)) : losses);
}

static tensor lower_negative_log_likelihood(struct operator_call *call) {
    return negative_log_likelihood(call, float_input(call, 0));
}

static tensor lower_cross_entropy(struct operator_call *call) {
    tensor logs = log_softmax(float_input(call, 0), AXIS(1));
    set_output(call, 1, as_output(call, logs));
    return negative_log_likelihood(call, logs);
}

OPERATOR_FAMILY(losses) = {
    {"NegativeLogLikelihoodLoss", lower_negative_log_likelihood, 2, 3, 1, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", lower_cross_entropy, 2, 3, 2, "ignore_index reduction"},
    {0},
};
