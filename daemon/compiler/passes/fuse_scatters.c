// Lets the kernel that computes a scatter's rows of updates also write them to their places, which
// saves a GPU a launch. In a decoder, the kernel that projects and rotates the keys fills the
// cache.
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

static bool can_absorb(const struct group *producer, const struct node *scatter) {
    struct layout target, indices, updates;
    const struct node *source = memory_of(scatter->operands[2], &updates);
    int64_t count = updates.shape.dims[1], inner = updates.shape.dims[2];
    return producer->result == source && producer->root && scatter->combine.has_unique_indices &&
           (!producer->product || producer->product->matmul.kernel->pairs_columns) &&
           source->primitive != CONCAT && !source->constant && source->loop == scatter->loop &&
           source->stored == scatter->stored && !group_has_check(producer) &&
           memory_of(scatter->operands[0], &target) != source &&
           memory_of(scatter->operands[1], &indices) != source && updates.strides[2] == 1 &&
           (count == 1 || updates.strides[1] >= inner);
}

// The two groups are neighbours, so the scatter's other operands are ready for the first.
bool fuse_scatters(struct compilation *compilation) {
    const group_list *groups = &compilation->groups;
    bool changed = false;
    for (size_t n = 1; n < groups->count && !is_cpu(compilation->options->target); n++) {
        struct group *producer = groups->items[n - 1], *group = groups->items[n];
        if (group->result->primitive != SCATTER || !can_absorb(producer, group->result)) continue;
        producer->scatter = group;
        changed = group->is_absorbed = true;
    }
    return changed;
}
