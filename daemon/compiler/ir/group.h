// A group is the work of one kernel: an expression, evaluated at each point of a loop domain.
//
// Each term of the expression is a node together with an access: the strides that take a point of
// the domain to an element of that node. A view only changes the access, which is why it is free.
#pragma once

#include "daemon/compiler/ir/graph.h"

struct access {
    int64_t strides[MAX_RANK];
    int64_t offset;
};

enum term_kind {
    TERM_LOAD,     // Read from memory. Every term starts as this.
    TERM_SCALAR,   // One known number.
    TERM_POSITION, // An iota, whose value is the position that its access gives.
    TERM_ALIAS,    // A view: the same as its operand.
    TERM_COMPUTE,  // Elementwise, or a gather.
    TERM_REDUCE,   // One loop over the group's inner dimensions.
    TERM_PRODUCT,  // The sums of the group's matrix product.
    TERM_PARTNER,  // The same, of the other column of a pair.
};

struct term {
    struct group *group;
    struct node *node;
    enum term_kind kind;
    struct access access;
    struct term *operands[3];
    struct term *next_use; // The next term of the same node, in any group.
    size_t index;          // Among the group's terms.
};

// Whether the kernel uses the term's access. Other terms need theirs only during fusion.
static inline bool has_address(const struct term *term) {
    return term->kind == TERM_LOAD || term->kind == TERM_POSITION;
}

static inline bool is_sum(const struct term *term) {
    return term->kind == TERM_PRODUCT || term->kind == TERM_PARTNER;
}

// The term under any aliases.
static inline const struct term *resolved(const struct term *term) {
    while (term->kind == TERM_ALIAS) term = term->operands[0];
    return term;
}

static inline bool is_widening(const struct node *node) {
    return node->primitive == CAST && type_widened(node->operands[0]->type) == node->type;
}

// What a dimension of the domain is for.
enum role {
    ROLE_OUTER,  // Independent work, and the batch of a product.
    ROLE_ROW,    // The rows of a product.
    ROLE_COLUMN, // The columns of a product.
    ROLE_INNER,  // Reduced.
};

struct group {
    struct node *result; // The node that it stores. Each piece of a CONCAT has a group.
    struct term *root; // The term that it stores. NULL if a hand-written kernel does all the work.
    struct access store; // Into the result.
    struct shape domain;
    enum role roles[MAX_RANK];
    LIST(struct term *) terms;
    struct node *product; // The node of its TERM_PRODUCT, or NULL.
    // Whether it also has a TERM_PARTNER, and then whether a pair has two points or one.
    enum pairing { UNPAIRED, PAIRED, HALVED } pairing;
    // The RANGE that it widens to hold the values that it stores, or NULL. If that is the result
    // itself, no value is stored, and `store` only numbers them.
    struct node *range;
    bool reduces;       // It has a TERM_REDUCE.
    int argument_bytes; // An estimate, to keep within what a kernel may take.
    // Groups that its kernel absorbs, and which therefore have no launch of their own.
    const struct group *prologue; // It gives the product's left operand, which is not in memory.
    const struct group *scatter;  // Its updates are a part of the result.
    bool is_absorbed;
};

typedef LIST(struct group *) group_list;

// The domain starts as the shape of `store`, without its dimensions of size 1.
void group_init(struct group *group, struct node *result, const struct layout *store);
// The positions that `access` reaches over the group's domain.
struct layout group_layout(const struct group *group, const struct access *access);
// Row-major over the dimensions that have `role`.
struct access group_dense_access(const struct group *group, enum role role);
// The number of points in the dimensions that have `role`.
int64_t group_count(const struct group *group, enum role role);
// Whether it checks an index.
bool group_has_check(const struct group *group);
// The last dimension with this role, or -1.
int last_with_role(const struct group *group, enum role role);

// Turns an access to a view into one to its operand. False if strides cannot express that.
bool group_compose(const struct group *group, const struct access *access,
                   const struct layout *view, struct access *result);

// The rest change the domain, and with it the store and the access of every term.

// Makes one dimension two: [size / inner, inner].
void group_split_dim(struct group *group, int axis, int64_t inner);
// Puts the dimensions in order of rising key. The sort is stable.
void group_sort_dims(struct group *group, const int64_t *keys);
void group_drop_unit_dims(struct group *group);
// Splits dimensions of the domain until one of the group's accesses can be read through `view` with
// plain strides. Returns false if no splits achieve that; the group computes the same either way.
bool group_refine(struct group *group, const struct access *access, const struct layout *view);
// Puts the dimensions in order of falling stride of `access`.
void group_sort_by(struct group *group, const struct access *access);
// Orders the dimensions by role, and merges neighbours that no access tells apart.
void group_simplify(struct group *group);
