// Loop blocking for transpositions on a GPU. Where a large load runs across the store, neighbouring
// work-items take a short run of that load and then go on along the store, so that both use whole
// sectors of memory.
#include <stdlib.h>

#include "daemon/compiler/passes/pipeline.h"

enum { SECTOR_BYTES = 32, LONGEST_RUN = 16 };

// Makes `run` steps along `axis` the innermost of the outer dimensions.
static void move_run_inwards(struct group *group, int axis, int64_t run) {
    group_split_dim(group, axis, run);
    int64_t keys[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) keys[i] = 2 * group->roles[i] + (i == axis + 1);
    group_sort_dims(group, keys);
    group_drop_unit_dims(group);
}

static bool block_transposition(struct group *group) {
    int last = last_with_role(group, ROLE_OUTER);
    if (group->product || last < 0 || group->domain.rank == MAX_RANK) return false;
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        int64_t run = MIN(SECTOR_BYTES / (int64_t)type_size(term->node->stored), LONGEST_RUN);
        if (term->kind != TERM_LOAD || llabs(term->access.strides[last]) < run ||
            count_of(term->node) < group_count(group, ROLE_OUTER))
            continue;
        for (int axis = 0; axis < last; axis++) {
            if (term->access.strides[axis] != 1 || group->domain.dims[axis] % run) continue;
            move_run_inwards(group, axis, run);
            return true;
        }
    }
    return false;
}

bool block_transpositions(struct compilation *compilation) {
    if (is_cpu(compilation->options->target)) return false;
    bool changed = false;
    for (size_t i = 0; i < compilation->groups.count; i++)
        changed |= block_transposition(compilation->groups.items[i]);
    return changed;
}
