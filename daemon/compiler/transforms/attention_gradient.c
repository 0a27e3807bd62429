// The gradient of attention, for which its weights are computed again and stored.
#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/transforms/gradient_rules.h"

void differentiate_attention(tensor y, tensor gradient, tensor *gradients) {
    struct attention it = attention_of(y);
    if (it.pages) graph_fail(y->graph, CLD_UNSUPPORTED, "attention over pages has no gradient");
    tensor weights = attention_weights(it, masked_scores(it, scaled_scores(it)));
    tensor g = widen(gradient), of_weights = matmul(g, transpose(widened_for(it, it.values)));
    tensor expected = reduce(ADD, multiply(weights, of_weights), AXIS(COLUMN_AXIS));
    tensor of_scores = multiply(weights, subtract(of_weights, expected));

    gradients[QUERIES] = times(matmul(of_scores, widened_for(it, it.keys)), it.scale);
    gradients[KEYS] = times(matmul(transpose(of_scores), widened_for(it, it.queries)), it.scale);
    gradients[VALUES] = matmul(transpose(weights), g);
    if (it.bias) gradients[BIAS] = of_scores;
    for (size_t i = 0; i < y->operand_count; i++)
        if (gradients[i]) gradients[i] = cast(gradients[i], y->operands[i]->type);
}
