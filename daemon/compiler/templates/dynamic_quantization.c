#include "daemon/compiler/templates/dynamic_quantization.h"

#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/quantized.h"

// Whether the last steps that make x read a value for each row, such as a scale or a zero point.
static bool reads_row_values(tensor x, int steps) {
    bool reads = false;
    for (size_t i = 0; steps && is_elementwise(x->primitive) && i < x->operand_count; i++) {
        tensor operand = x->operands[i];
        reads |=
            !operand->constant && rank_of(x) &&
            (uniform_along(operand, AXIS(rank_of(x) - 1)) || reads_row_values(operand, steps - 1));
    }
    return reads;
}

bool is_dynamically_quantized(tensor product) {
    enum { QUANTIZING_STEPS = 4 };
    return batch_count(product) == 1 &&
           reads_row_values(under_reshapes(product->operands[0]), QUANTIZING_STEPS);
}

tensor dynamic_int8_problem(struct graph *graph, cld_type type) {
    enum { ROWS = 21, DEPTH = 560, COLUMNS = 72 };
    tensor x = graph_input(graph, graph->node_count, CLD_U8, SHAPE(ROWS, DEPTH));
    tensor weights = graph_input(graph, graph->node_count, type, SHAPE(COLUMNS, DEPTH));
    tensor shift = graph_input(graph, graph->node_count, CLD_U8, SCALAR);
    return matmul(cast(add(x, shift), CLD_F32), transpose(cast(weights, CLD_F32)));
}
