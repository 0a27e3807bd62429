#include "daemon/compiler/ir/group.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

// The store, and then the access of each term. NULL past the last.
static struct access *access_at(struct group *group, size_t i) {
    if (i == 0) return &group->store;
    return i <= group->terms.count ? &group->terms.items[i - 1]->access : NULL;
}

struct layout group_layout(const struct group *group, const struct access *access) {
    struct layout layout;
    layout.shape = group->domain;
    memcpy(layout.strides, access->strides, sizeof layout.strides);
    layout.offset = access->offset;
    return layout;
}

// Makes dimension i of the domain what dimension from[i] was.
static void rearrange(struct group *group, const int *from, int rank) {
    bool moves = rank != group->domain.rank;
    for (int i = 0; i < rank; i++) moves |= from[i] != i;
    if (!moves) return;
    struct shape domain = group->domain;
    enum role roles[MAX_RANK];
    memcpy(roles, group->roles, sizeof roles);
    group->domain.rank = rank;
    for (int i = 0; i < rank; i++) {
        group->domain.dims[i] = domain.dims[from[i]];
        group->roles[i] = roles[from[i]];
    }
    struct access *access;
    for (size_t a = 0; (access = access_at(group, a)); a++) {
        int64_t moved[MAX_RANK];
        for (int i = 0; i < rank; i++) moved[i] = access->strides[from[i]];
        for (int i = 0; i < MAX(rank, domain.rank); i++)
            access->strides[i] = i < rank ? moved[i] : 0;
    }
}

void group_drop_unit_dims(struct group *group) {
    int from[MAX_RANK], rank = 0;
    for (int i = 0; i < group->domain.rank; i++)
        if (group->domain.dims[i] != 1) from[rank++] = i;
    rearrange(group, from, rank);
}

void group_init(struct group *group, struct node *result, const struct layout *store) {
    *group = (struct group){result, .domain = store->shape, .store.offset = store->offset};
    memcpy(group->store.strides, store->strides, sizeof store->strides);
    group_drop_unit_dims(group);
}

struct access group_dense_access(const struct group *group, enum role role) {
    struct access access = {0};
    int64_t stride = 1;
    for (int i = group->domain.rank - 1; i >= 0; i--) {
        if (group->roles[i] != role) continue;
        access.strides[i] = stride;
        stride *= group->domain.dims[i];
    }
    return access;
}

int64_t group_count(const struct group *group, enum role role) {
    int64_t count = 1;
    for (int i = 0; i < group->domain.rank; i++)
        if (group->roles[i] == role) count *= group->domain.dims[i];
    return count;
}

bool group_has_check(const struct group *group) {
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        if (term->kind == TERM_COMPUTE && term->node->primitive == CHECK_INDEX) return true;
    }
    return false;
}

int last_with_role(const struct group *group, enum role role) {
    assert(group->domain.rank >= 0 && group->domain.rank <= MAX_RANK);
    int axis = group->domain.rank - 1;
    while (axis >= 0 && group->roles[axis] != role) axis--;
    return axis;
}

void group_split_dim(struct group *group, int axis, int64_t inner) {
    int from[MAX_RANK];
    for (int i = 0; i <= group->domain.rank; i++) from[i] = i - (i > axis);
    rearrange(group, from, group->domain.rank + 1);
    group->domain.dims[axis] /= inner;
    group->domain.dims[axis + 1] = inner;
    struct access *access;
    for (size_t a = 0; (access = access_at(group, a)); a++) access->strides[axis] *= inner;
}

bool group_compose(const struct group *group, const struct access *access,
                   const struct layout *view, struct access *result) {
    struct layout walk = group_layout(group, access);
    if (!layout_compose(&walk, view, &walk)) return false;
    result->offset = walk.offset;
    memcpy(result->strides, walk.strides, sizeof walk.strides);
    return true;
}

bool group_refine(struct group *group, const struct access *access, const struct layout *view) {
    for (struct access composed; !group_compose(group, access, view, &composed);) {
        struct layout walk = group_layout(group, access);
        int axis;
        int64_t inner;
        if (group->domain.rank == MAX_RANK || !layout_find_split(&walk, view, &axis, &inner))
            return false;
        group_split_dim(group, axis, inner);
    }
    return true;
}

void group_sort_dims(struct group *group, const int64_t *keys) {
    int from[MAX_RANK];
    for (int i = 0; i < group->domain.rank; i++) {
        int at = i;
        for (; at && keys[from[at - 1]] > keys[i]; at--) from[at] = from[at - 1];
        from[at] = i;
    }
    rearrange(group, from, group->domain.rank);
}

void group_sort_by(struct group *group, const struct access *access) {
    int64_t keys[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) keys[i] = -access->strides[i];
    group_sort_dims(group, keys);
}

static bool is_contiguous(const struct group *group, const struct access *access, int axis) {
    return access->strides[axis] == access->strides[axis + 1] * group->domain.dims[axis + 1];
}

static bool merges_with_next(const struct group *group, int axis) {
    if (group->roles[axis] != group->roles[axis + 1] || !is_contiguous(group, &group->store, axis))
        return false;
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        if ((has_address(term) || is_sum(term)) && !is_contiguous(group, &term->access, axis))
            return false;
    }
    return true;
}

void group_simplify(struct group *group) {
    int64_t keys[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) keys[i] = group->roles[i];
    group_sort_dims(group, keys);
    bool merges[MAX_RANK] = {0};
    for (int i = 0; i + 1 < group->domain.rank; i++) merges[i] = merges_with_next(group, i);
    for (int i = 0; i + 1 < group->domain.rank; i++) {
        if (!merges[i]) continue;
        group->domain.dims[i + 1] *= group->domain.dims[i];
        group->domain.dims[i] = 1;
    }
    group_drop_unit_dims(group);
}
