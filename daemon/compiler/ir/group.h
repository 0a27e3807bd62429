// A group is the work of one kernel: an expression, evaluated at every point of a space.
//
// Each term of the expression is a node together with an access: the strides that take a point of
// the space to an element of that node. A view only changes the access, which is why it is free.
#pragma once

#include "daemon/compiler/ir/graph.h"

struct access {
    int64_t strides[MAX_RANK];
    int64_t offset;
};

enum term_kind {
    TERM_LOAD,     // Read from memory. Every term starts as this.
    TERM_SCALAR,   // One known number.
    TERM_POSITION, // An iota: the access itself.
    TERM_ALIAS,    // A view: the same as its operand.
    TERM_COMPUTE,  // Elementwise, or a gather.
    TERM_REDUCE,   // One pass over the group's inner dimensions.
    TERM_PRODUCT,  // The sums of the group's matrix product.
};

struct term {
    struct group *group;
    struct node *node;
    enum term_kind kind;
    struct access access;
    struct term *operands[3];
    struct term *next_use; // Of the same node, in any group.
    size_t index;          // In the group.
};

// Whether the kernel uses the term's access. Other terms need theirs only during fusion.
static inline bool has_address(const struct term *term) {
    return term->kind == TERM_LOAD || term->kind == TERM_POSITION;
}

// What a dimension of the space is for.
enum role {
    ROLE_OUTER, // Independent work, and the batch of a product.
    ROLE_ROW,   // Of a product.
    ROLE_COLUMN,
    ROLE_INNER, // Reduced.
};

struct group {
    struct node *result;
    struct term *root; // NULL if a hand-written kernel does all the work.
    struct access store;
    struct shape domain;
    enum role roles[MAX_RANK];
    LIST(struct term *) terms;
    struct node *product;
    bool reduces;
    int argument_bytes; // An estimate, to keep within what a kernel may take.
};

typedef LIST(struct group *) group_list;

// The domain starts as the shape of `store`, without its dimensions of size 1.
void group_init(struct group *group, struct node *result, const struct layout *store);
// Row-major over the dimensions that have `role`.
struct access group_dense_access(const struct group *group, enum role role);
int64_t group_count(const struct group *group, enum role role);
// The last dimension with this role, or -1.
int last_with_role(const struct group *group, enum role role);

// The rest change the domain, and with it the store and the access of every term.

// Makes one dimension two: [size / inner, inner].
void group_split_dim(struct group *group, int axis, int64_t inner);
// Puts the dimensions in order of rising key. The sort is stable.
void group_sort_dims(struct group *group, const int64_t *keys);
void group_drop_unit_dims(struct group *group);
// Splits dimensions of the space until `access`, which belongs to the group, composes with `view`.
// False if it never does; the splits then do no harm.
bool group_refine(struct group *group, const struct access *access, const struct layout *view);
bool group_compose(const struct group *group, const struct access *access,
                   const struct layout *view, struct access *result);
// Puts the dimensions in order of falling stride of `access`.
void group_sort_by(struct group *group, const struct access *access);
// Orders the dimensions by role, and merges neighbours that no access tells apart.
void group_simplify(struct group *group);
