// Refuses a graph that computes in a type that the device lacks.
#include "daemon/compiler/passes/pipeline.h"

bool check_types(struct compilation *compilation) {
    const struct target *target = compilation->options->target;
    for (size_t n = 0; n < compilation->order.count && !target->has_f64; n++) {
        const struct node *node = compilation->order.items[n];
        if (node->type != CLD_F64) continue;
        compilation->graph->label = node->label;
        graph_fail(compilation->graph, CLD_UNSUPPORTED,
                   "f64 needs the extension cl_khr_fp64, which %s lacks", target->name);
    }
    return false;
}
