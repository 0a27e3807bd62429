// A sort is lowered to rounds of merging, each of which waits for a comparison at every step. On a
// CPU one launch of a radix sort takes the place of the first rounds, at a tenth of their time.
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/passes/pipeline.h"

bool sort_by_radix(struct compilation *compilation) {
    if (!is_cpu(compilation->options->target)) return false;
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        struct node *node = compilation->order.items[n];
        if (node->primitive != MERGE || 2 * node->merge.width > LONGEST_RADIX_RUN) continue;
        const struct node *earlier = under_reshapes(node->operands[1]);
        if (earlier->primitive == MERGE) node->operands[1] = earlier->operands[1];
        changed = node->merge.by_radix = true;
    }
    return changed;
}
