// Brings the weights of recurrent layers to the layout that their kernel reads.
#include "daemon/compiler/codegen/recurrence_launch.h"
#include "daemon/compiler/ir/recurrence.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/packing.h"

// What packed() gives a CPU, for any device.
static tensor copy_in_panels(tensor x, int64_t panel) {
    int64_t size = size_of(x, COLUMN_AXIS);
    struct shape whole = x->shape;
    x = without_repeats(x);
    struct shape matrices = x->shape;
    matrices.dims[ROW_AXIS] = matrices.dims[COLUMN_AXIS] = size;
    x = broadcast(x, matrices);
    if (size % panel) x = pad_axis(x, COLUMN_AXIS, 0, panel - size % panel, like(x, 0));
    x = unary(COPY, move_axis(split_axis(x, COLUMN_AXIS, panel), COLUMN_AXIS, ROW_AXIS));
    whole.dims[ROW_AXIS] = CEIL_DIV(size, panel);
    whole.dims[COLUMN_AXIS] = size * panel;
    return broadcast(merge_axes(x, COLUMN_AXIS, rank_of(x)), whole);
}

static void pack_weights(tensor node, const struct target *target) {
    tensor *weights = &node->operands[RECURRENCE_WEIGHTS];
    int64_t size = size_of(node, RECURRENCE_UNIT), panel = recurrence_panel(target, size);
    node->graph->label = node->label;
    node->recurrence.panel = panel;
    *weights = is_cpu(target)
                   ? packed(*weights, CLD_F32, panel, CEIL_DIV(size, panel), size * panel)
                   : copy_in_panels(*weights, panel);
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
