#include "daemon/compiler/codegen/vectorization.h"

static bool is_aligned_access(const struct group *group, const struct access *access, int axis,
                              int lanes) {
    int64_t misfit = access->offset;
    for (int i = 0; i < group->domain.rank; i++)
        if (i != axis) misfit |= access->strides[i];
    return access->strides[axis] != 1 || misfit % lanes == 0;
}

bool suits_vectors(const struct group *group, const struct target *target, int axis, int lanes) {
    if (axis < 0) return false;
    if (is_cpu(target)) return true;
    bool suits = group->domain.dims[axis] % lanes == 0 &&
                 is_aligned_access(group, &group->store, axis, lanes);
    for (size_t i = 0; suits && i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        if (term->kind == TERM_LOAD) suits = is_aligned_access(group, &term->access, axis, lanes);
        if (term->kind != TERM_COMPUTE || term->node->primitive != GATHER) continue;
        const struct term *base = resolved(term->operands[2]);
        suits = base->access.strides[axis] != 1 ||
                (is_aligned_access(group, &base->access, axis, lanes) &&
                 term->node->gather.step % lanes == 0);
    }
    return suits;
}

// A vector of sums may not run across two dimensions of the result.
int epilogue_lane_axis(const struct writer *writer) {
    const struct group *group = writer->group;
    int axis = last_with_role(group, ROLE_COLUMN);
    if (!suits_vectors(group, writer->planner->target, axis, writer->lanes)) return -1;
    int64_t size = group->domain.dims[axis];
    return size == group_count(group, ROLE_COLUMN) || size % writer->lanes == 0 ? axis : -1;
}
