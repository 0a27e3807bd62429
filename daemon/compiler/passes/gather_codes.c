// A gather's table must be in memory. Where the table is dequantised, as for an embedding or for
// the padding of a pooling, this pass gathers the codes instead, and dequantises only what it took.
#include "daemon/compiler/ir/quantized.h"
#include "daemon/compiler/passes/pipeline.h"

// The one number that all of x holds, or NULL.
static tensor only_number(tensor x) {
    x = uniform_along(x, AXES(0, rank_of(x)));
    return x ? reshape(x, SCALAR) : NULL;
}

static bool gather_before_dequantizing(tensor node) {
    struct quantized table;
    if (!find_quantized(node->operands[0], &table) || !table.scale ||
        !(table.scale = only_number(table.scale)) ||
        (table.zero_point && !(table.zero_point = only_number(table.zero_point))))
        return false;
    tensor codes = under_reshapes(table.codes);
    if (codes->primitive == VIEW) return false;
    tensor steps =
        graph_add(node->graph, &(struct node){.primitive = GATHER,
                                              codes->type,
                                              .shape = node->shape,
                                              OPERANDS(codes, node->operands[1], node->operands[2]),
                                              .gather = node->gather});
    steps = cast(steps, CLD_I32);
    if (table.zero_point) steps = subtract(steps, cast(table.zero_point, CLD_I32));
    replace_node(node, cast(multiply(cast(steps, CLD_F32), widen(table.scale)), node->type));
    return true;
}

bool gather_codes(struct compilation *compilation) {
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n];
        if (node->primitive != GATHER || node->constant) continue;
        compilation->graph->label = node->label;
        changed |= gather_before_dequantizing(node);
    }
    return changed;
}
