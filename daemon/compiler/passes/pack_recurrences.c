// Brings the weights of recurrent layers to the layout that their kernel reads.
#include "daemon/compiler/codegen/writer.h"
#include "daemon/compiler/ir/recurrence.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/packing.h"

// A CPU takes panels that are two vectors wide. A GPU's work-items take neighbouring columns.
static void pack_weights(tensor node, const struct target *target) {
    tensor *weights = &node->operands[RECURRENCE_WEIGHTS];
    int64_t size = size_of(node, RECURRENCE_UNIT), panel = 2 * (int64_t)lanes_for(target, CLD_F32);
    node->graph->label = node->label;
    if (is_cpu(target)) {
        *weights = packed(*weights, CLD_F32, panel, CEIL_DIV(size, panel), size * panel);
        node->recurrence.panel = panel;
    } else {
        *weights = broadcast(unary(COPY, without_repeats(*weights)), (*weights)->shape);
    }
}

bool pack_recurrences(struct compilation *compilation) {
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        if (compilation->order.items[n]->primitive != RECURRENCE) continue;
        pack_weights(compilation->order.items[n], compilation->options->target);
        changed = true;
    }
    return changed;
}
