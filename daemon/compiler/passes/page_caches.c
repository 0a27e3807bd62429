// In a plan for a bucket of lengths (onnx/buckets), attention reads a padded copy of a decoder's
// cache. This pass has it read the cache itself, in which each head's keys start at a place that
// depends on the length. A page table can say that, if a page may begin at any row.
#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

// The cache whose padded copy the keys or values x are, all of it and in its own order. Or NULL.
static const struct paged_cache *cache_under(tensor x) {
    struct layout layout;
    tensor copy = memory_of(x, &layout);
    const struct paged_cache *cache = copy->paged_cache;
    bool is_whole = cache && layout_is_dense(&layout) && count_of(x) == count_of(copy) &&
                    size_of(x, COLUMN_AXIS) == size_of(cache->pool, COLUMN_AXIS) &&
                    shape_count_over(&x->shape, AXES(0, BATCH_AXES)) == size_of(cache->pages, 0);
    return is_whole ? cache : NULL;
}

// A page table has one batch axis.
static tensor in_one_batch_axis(tensor x) {
    return unsqueeze(merge_axes(x, 0, BATCH_AXES), AXES(1, BATCH_AXES));
}

static bool read_caches_in_place(tensor node, const struct compile_options *options) {
    struct attention it = attention_of(node);
    const struct paged_cache *keys = cache_under(it.keys), *values = cache_under(it.values);
    if (!keys || !values || it.pages) return false;
    it.queries = in_one_batch_axis(it.queries);
    if (it.bias) it.bias = in_one_batch_axis(it.bias);
    it.keys = keys->pool;
    it.values = values->pool;
    it.pages = keys->pages;
    tensor begins = like(keys->length, 0), ends = keys->length;
    if (it.ranges) {
        tensor given = without_repeats(in_one_batch_axis(it.ranges));
        begins = range_begins(given), ends = minimum(range_ends(given), ends);
    }
    it.ranges = key_ranges(begins, ends, node->matmul.depth);
    tensor paged = attend(it);
    if (!find_template(under_reshapes(paged), options)) return false;
    replace_node(node, paged);
    return true;
}

bool page_caches(struct compilation *compilation) {
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n];
        if (node->primitive != ATTENTION) continue;
        compilation->graph->label = node->label;
        changed |= read_caches_in_place(node, compilation->options);
    }
    return changed;
}
