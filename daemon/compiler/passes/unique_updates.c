// Gives a scatter of whole rows indices that are all different: an update that a later one would
// overwrite gets the index -1. A GPU then writes the rows in one pass, or as it computes them. The
// layers of a decoder share their indices, and so this work.
#include "daemon/compiler/ir/matching.h"
#include "daemon/compiler/passes/pipeline.h"

// Each index is compared with every other, which must not take much longer than moving the rows.
enum { MOST_UPDATES = 4096, COMPARISONS_PER_ELEMENT = 16 };

static bool scatters_rows(tensor x) {
    if (x->primitive != SCATTER || x->combine.by != COPY || x->constant) return false;
    struct layout indices = layout_in_memory(x->operands[1]);
    return indices.shape.dims[0] == 1 && indices.shape.dims[1] <= MOST_UPDATES &&
           indices.shape.dims[1] / COMPARISONS_PER_ELEMENT <= indices.shape.dims[2] &&
           indices.strides[2] == 0;
}

static tensor last_of_each(tensor indices) {
    tensor numbers = cast(iota(indices->graph, count_of(indices)), CLD_I32);
    tensor is_equal = equal(indices, flatten(indices));
    tensor last = reduce(MAXIMUM, where(is_equal, numbers, like(numbers, 0)), AXIS(2));
    return where(equal(last, reshape(numbers, last->shape)), indices, like(indices, -1));
}

// The indices that were met last. Keys and values may each have their own.
enum { REMEMBERED = 4 };
struct recent_indices {
    tensor given[REMEMBERED], unique[REMEMBERED];
    size_t count;
};

static tensor unique_of(struct recent_indices *recent, tensor indices) {
    for (size_t i = 0; i < MIN(recent->count, REMEMBERED); i++)
        if (is_same(recent->given[i], indices, 2)) return recent->unique[i];
    size_t i = recent->count++ % REMEMBERED;
    recent->given[i] = indices;
    return recent->unique[i] = last_of_each(indices);
}

bool make_updates_unique(struct compilation *compilation) {
    struct recent_indices recent = {0};
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count && !is_cpu(compilation->options->target); n++) {
        tensor x = compilation->order.items[n];
        if (!scatters_rows(x)) continue;
        x->combine.has_unique_indices = true;
        tensor indices = slice(x->operands[1], 2, 0, 1, 1);
        if (count_of(indices) == 1) continue;
        compilation->graph->label = x->label;
        x->operands[1] = broadcast(unique_of(&recent, indices), x->operands[1]->shape);
        changed = true;
    }
    return changed;
}
