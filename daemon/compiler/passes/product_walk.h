// The loop that the passes over matrix products share.
#pragma once

#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

// Calls `rewrite` for each product that has no template yet. Both return whether they changed
// anything. Products that `rewrite` adds are left for the next pass.
static inline bool rewrite_products(struct compilation *compilation,
                                    bool (*rewrite)(tensor product,
                                                    const struct compile_options *options)) {
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor product = compilation->order.items[n];
        if (product->primitive != MATMUL || product->matmul.kernel) continue;
        compilation->graph->label = product->label;
        changed |= rewrite(product, compilation->options);
    }
    return changed;
}
