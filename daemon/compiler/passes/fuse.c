// Decides which nodes are stored in memory, and gathers the rest into the kernels that read them.
//
// It walks from the results backwards. A node joins its reader's group if that is its only use;
// otherwise it is stored, and starts a group of its own. A group can hold one matrix product, or
// any number of reductions over the same row, which is how a softmax or a layer norm becomes one
// kernel without being known by name.
#include <assert.h>
#include <string.h>

#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

// These keep a kernel within the 1024 bytes of arguments that OpenCL promises.
enum { MAX_TERMS = 192, MAX_ARGUMENT_BYTES = 720, SCALAR_BYTES = 8, LOAD_BYTES = 36 };

// What fusion knows of a node.
struct node_state {
    struct term *uses;    // Its terms in the groups so far.
    bool stored;          // Something reads it from memory.
    bool from_weights;    // It is constant, and made of more than scalars and coordinates.
    bool follows_product; // It could be the epilogue of a product.
    size_t readers;
    size_t open_paths; // Of an anchor: see follow_product.
                       // 1 + the place in `order` of its anchor: the latest product or reduction
                       // that it can fuse with.
    size_t last_anchor;
};

struct fuser {
    struct graph *graph;
    const node_list *order;
    struct node_state *states; // By node.
    group_list groups;
};

static struct node_state *state_of(struct fuser *fuser, const struct node *node) {
    return &fuser->states[node->id];
}

static int argument_bytes(const struct node *node) {
    return scalar_of(node) ? SCALAR_BYTES : LOAD_BYTES;
}

// A library's product can take no epilogue.
static bool is_native_product(const struct node *node) {
    return is_product(node->primitive) && node->matmul.kernel->file;
}

// A node follows a product if it post-dominates it: every path from the product leads through the
// node. The product counts the paths that are still open: the readers, not yet reached, of all that
// was made from it.
static void follow_product(struct fuser *fuser, struct node *node) {
    struct node_state *state = state_of(fuser, node);
    if (!state->last_anchor) return;
    struct node *anchor = fuser->order->items[state->last_anchor - 1];
    size_t *open_paths = &state_of(fuser, anchor)->open_paths;
    for (size_t i = 0; node != anchor && i < node->operand_count; i++)
        *open_paths -= state_of(fuser, node->operands[i])->last_anchor == state->last_anchor;
    state->follows_product =
        !*open_paths && is_native_product(anchor) && count_of(anchor) == count_of(node);
    *open_paths += state->readers + node->is_result;
}

// Looking up rows of a small table costs a job hardly more than loading them. Which rows they are
// mostly depends on the job's sizes, so every new plan would otherwise have a constant to compute.
static bool is_cheap_lookup(const struct node *node) {
    enum { SMALL_TABLE = 1 << 20 };
    if (node->primitive != GATHER) return node->primitive == CHECK_INDEX;
    const struct node *table = node->operands[0];
    return count_of(node) <= count_of(table) && count_of(table) <= SMALL_TABLE &&
           node->gather.step > 1;
}

static void analyze(struct fuser *fuser) {
    for (size_t n = 0; n < fuser->order->count; n++)
        for (size_t i = 0; i < fuser->order->items[n]->operand_count; i++)
            state_of(fuser, fuser->order->items[n]->operands[i])->readers++;
    for (size_t n = 0; n < fuser->order->count; n++) {
        struct node *node = fuser->order->items[n];
        struct node_state *state = state_of(fuser, node);
        state->stored = node->is_result;
        state->from_weights =
            node->primitive == WEIGHT || (node->primitive == LITERAL && !scalar_of(node));
        for (size_t i = 0; i < node->operand_count; i++) {
            const struct node_state *operand = state_of(fuser, node->operands[i]);
            state->from_weights |= node->constant && operand->from_weights;
            if (node->primitive <= VIEW)
                state->last_anchor = MAX(state->last_anchor, operand->last_anchor);
        }
        if (is_cheap_lookup(node)) state->from_weights = false;
        if (is_product(node->primitive) || node->primitive == REDUCE) state->last_anchor = n + 1;
        follow_product(fuser, node);
    }
}

static struct term *new_term(struct fuser *fuser, struct group *group, struct node *node,
                             const struct access *access) {
    struct term *term = ARENA_NEW(&fuser->graph->arena, struct term, 1);
    term->group = group;
    term->node = node;
    term->access = *access;
    term->index = group->terms.count;
    LIST_ADD(&fuser->graph->arena, group->terms, term);
    group->argument_bytes += argument_bytes(node);
    return term;
}

// The group's term for this node and access, which starts as a load if it is new.
static struct term *use(struct fuser *fuser, struct group *group, struct node *node,
                        const struct access *access) {
    for (size_t i = 0; i < group->terms.count; i++) {
        struct term *term = group->terms.items[i];
        if (term->node == node && !memcmp(&term->access, access, sizeof *access)) return term;
    }
    struct term *term = new_term(fuser, group, node, access);
    term->next_use = state_of(fuser, node)->uses;
    state_of(fuser, node)->uses = term;
    return term;
}

static void store_operands(struct fuser *fuser, struct node *node) {
    struct layout layout;
    for (size_t i = 0; i < node->operand_count; i++)
        state_of(fuser, memory_of(node->operands[i], &layout))->stored = true;
}

// Each take_ function computes a term inside its group, or returns false.

static bool take_view(struct fuser *fuser, struct term *term) {
    struct access access;
    if (!group_compose(term->group, &term->access, term->node->layout, &access)) return false;
    term->kind = TERM_ALIAS;
    term->operands[0] = use(fuser, term->group, term->node->operands[0], &access);
    return true;
}

static bool take_elementwise(struct fuser *fuser, struct term *term) {
    struct node *node = term->node;
    bool has_table = node->primitive == GATHER;
    if (has_table) {
        state_of(fuser, node->operands[0])->stored = true;
        term->group->argument_bytes += LOAD_BYTES;
    }
    term->kind = TERM_COMPUTE;
    for (size_t i = has_table; i < node->operand_count; i++)
        term->operands[i] = use(fuser, term->group, node->operands[i], &term->access);
    return true;
}

// The group must visit each sum exactly once, in any order. If it halves pairs, it visits the first
// sum of each.
static bool take_product(struct fuser *fuser, struct term *term, enum pairing pairing) {
    struct group *group = term->group;
    struct node *node = term->node;
    if (group->product || group->reduces ||
        shape_count(&group->domain) << (pairing == HALVED) != count_of(node))
        return false;
    int64_t rows = node->shape.dims[ROW_AXIS], columns = node->shape.dims[COLUMN_AXIS];
    // These strides never merge, so composing with them keeps batch, rows and columns apart.
    struct layout apart = {SHAPE(count_of(node) / rows / columns, rows, columns), {1, 2, 3}};
    if (!group_refine(group, &term->access, &apart)) return false;
    group_sort_by(group, &term->access);
    struct access dense = group_dense_access(group, ROLE_OUTER);
    for (int i = 0; pairing == HALVED && i < group->domain.rank; i++)
        if (dense.strides[i] >= PAIR) dense.strides[i] *= 2;
    if (memcmp(&dense, &term->access, sizeof dense) != 0) return false;

    for (int i = 0; i < group->domain.rank; i++) {
        if (dense.strides[i] < columns) group->roles[i] = ROLE_COLUMN;
        else if (dense.strides[i] < rows * columns) group->roles[i] = ROLE_ROW;
    }
    group->pairing = pairing;
    term->kind = TERM_PRODUCT;
    group->product = node;
    store_operands(fuser, node);
    return true;
}

// Finds the dimensions that a reduction will run over: those that its result is broadcast along.
// If there are none, the domain gains the reduced ones.
static bool make_inner_dims(struct group *group, const struct access *access,
                            const struct layout *reduced) {
    axis_set repeated = 0, inner = 0;
    for (int i = 0; i < group->domain.rank; i++) {
        if (access->strides[i] == 0) repeated |= AXIS(i);
        if (group->roles[i] == ROLE_INNER) inner |= AXIS(i);
    }
    if (group->reduces && repeated != inner) return false;
    if (!repeated) {
        if (group->domain.rank + reduced->shape.rank > MAX_RANK) return false;
        for (int i = 0; i < reduced->shape.rank; i++) {
            group->roles[group->domain.rank] = ROLE_INNER;
            group->domain.dims[group->domain.rank++] = reduced->shape.dims[i];
        }
        return true;
    }
    if (shape_count_over(&group->domain, repeated) != shape_count(&reduced->shape)) return false;

    struct group trial = *group;
    for (int i = 0; i < group->domain.rank; i++)
        if (repeated & AXIS(i)) trial.roles[i] = ROLE_INNER;
    struct access walk = group_dense_access(&trial, ROLE_INNER);
    if (!group_compose(&trial, &walk, reduced, &walk)) return false;
    memcpy(group->roles, trial.roles, sizeof trial.roles);
    return true;
}

static bool take_reduction(struct fuser *fuser, struct term *term) {
    struct group *group = term->group;
    struct node *node = term->node;
    struct layout kept = layout_dense(&node->operands[0]->shape), reduced = kept;
    kept.shape = node->shape;
    for (int i = 0; i < node->shape.rank; i++)
        if (!(node->combine.axes & AXIS(i))) reduced.shape.dims[i] = 1;
    reduced = layout_simplify(&reduced);
    if (group->product || !group_refine(group, &term->access, &kept) ||
        !make_inner_dims(group, &term->access, &reduced))
        return false;

    struct access access, along = group_dense_access(group, ROLE_INNER);
    bool composes = group_compose(group, &term->access, &kept, &access) &&
                    group_compose(group, &along, &reduced, &along);
    assert(composes);
    for (int i = 0; i < group->domain.rank; i++) access.strides[i] += along.strides[i];
    term->kind = TERM_REDUCE;
    group->reduces = true;
    term->operands[0] = use(fuser, group, node->operands[0], &access);
    return true;
}

static bool take(struct fuser *fuser, struct term *term) {
    enum primitive primitive = term->node->primitive;
    bool taken = true;
    if (primitive == IOTA) term->kind = TERM_POSITION;
    else if (primitive == VIEW) taken = take_view(fuser, term);
    else if (primitive == REDUCE) taken = take_reduction(fuser, term);
    else if (is_product(primitive)) taken = take_product(fuser, term, UNPAIRED);
    else taken = take_elementwise(fuser, term);
    if (taken && primitive != IOTA) term->group->argument_bytes -= argument_bytes(term->node);
    return taken;
}

static bool can_be_taken(const struct node *node) {
    return node->primitive == IOTA || is_elementwise(node->primitive) || node->primitive == VIEW ||
           node->primitive == GATHER || node->primitive == REDUCE || is_native_product(node);
}

static struct group *new_group(struct fuser *fuser, struct node *result,
                               const struct layout *store) {
    struct group *group = ARENA_NEW(&fuser->graph->arena, struct group, 1);
    group_init(group, result, store);
    LIST_ADD(&fuser->graph->arena, fuser->groups, group);
    return group;
}

// Each piece is computed straight into its place.
static void store_concat(struct fuser *fuser, struct node *node) {
    struct layout place = layout_dense(&node->shape);
    for (size_t i = 0; i < node->operand_count; i++) {
        struct node *piece = node->operands[i];
        place.shape = piece->shape;
        struct group *group = new_group(fuser, node, &place);
        struct access all = group_dense_access(group, ROLE_OUTER);
        group->root = use(fuser, group, piece, &all);
        place.offset += piece->shape.dims[node->axis] * place.strides[node->axis];
    }
}

static void store_range(struct fuser *fuser, struct node *node) {
    struct layout values = layout_dense(&node->operands[1]->shape);
    struct group *group = new_group(fuser, node, &values);
    group->range = node;
    group->root = use(fuser, group, node->operands[1], &group->store);
    state_of(fuser, memory_of(node->operands[0], &values))->stored = true;
}

static void store(struct fuser *fuser, struct node *node) {
    if (node->primitive == RANGE) {
        store_range(fuser, node);
        return;
    }
    if (node->primitive == CONCAT) {
        store_concat(fuser, node);
        return;
    }
    struct layout dense = layout_dense(&node->shape);
    struct group *group = new_group(fuser, node, &dense);
    if (!can_be_taken(node)) {
        store_operands(fuser, node);
        return;
    }
    group->root = new_term(fuser, group, node, &group->store);
    bool taken = take(fuser, group->root);
    assert(taken);
}

// Work that no trip changes is done once, before the loop.
static bool has_room_for(const struct group *group, const struct node *node) {
    return group->terms.count <= MAX_TERMS && group->argument_bytes <= MAX_ARGUMENT_BYTES &&
           (node->loop == group->result->loop || node->constant);
}

static bool worth_taking(struct fuser *fuser, const struct term *term) {
    const struct group *group = term->group;
    const struct node *node = term->node;
    if (!has_room_for(group, node)) return false;
    // Work on weights alone is done once, not in every job.
    if (state_of(fuser, node)->from_weights && !group->result->constant) return false;
    // Of another product's epilogue, the codes are the least to store.
    if (group->product && type_size(node->type) == 1 && state_of(fuser, node)->follows_product)
        return false;
    // A node that cannot bring its product along is better left as that product's epilogue.
    bool visits_once = !group->reduces && shape_count(&group->domain) == count_of(node);
    return visits_once || is_widening(node) || !state_of(fuser, node)->follows_product;
}

static bool has_room_for_view(const struct term *term) {
    return term->group->terms.count <= (size_t)2 * MAX_TERMS &&
           group_refine(term->group, &term->access, term->node->layout);
}

// How one access reads the partners of what the other reads. Within a run of 2 * PAIR elements,
// each then has one dimension for PAIR of them, and if PAIRED another for the two halves.
static enum pairing pairing_of(const struct term *own, const struct term *partner) {
    const struct group *group = own->group;
    bool fits = partner->group == group && !own->access.offset && partner->access.offset == PAIR;
    int runs = 0, halves = 0;
    for (int i = 0; fits && i < group->domain.rank; i++) {
        int64_t size = group->domain.dims[i], stride = own->access.strides[i];
        bool is_run = stride == 1 && size == PAIR, is_half = stride == PAIR && size == 2;
        fits = (is_run || is_half || stride % (2 * PAIR) == 0) &&
               partner->access.strides[i] == (is_half ? -stride : stride);
        runs += is_run, halves += is_half;
    }
    return !fits || runs != 1 || halves > 1 ? UNPAIRED : halves ? PAIRED : HALVED;
}

// Takes a product, or a step after it, that one group reads in both columns of each pair.
static bool take_pair(struct fuser *fuser, struct node *node) {
    const struct node_state *state = state_of(fuser, node);
    struct term *own = state->uses, *partner = own->next_use;
    if (partner->next_use || !state->follows_product) return false;
    if (own->access.offset) own = partner, partner = state->uses;
    const struct node *product = fuser->order->items[state->last_anchor - 1];
    const struct group *group = own->group;
    enum pairing pairing = pairing_of(own, partner);
    if (!pairing || !product->matmul.kernel->pairs_columns || group->product || group->reduces ||
        product->shape.dims[COLUMN_AXIS] % (2 * PAIR) || !has_room_for(group, node) ||
        node->constant)
        return false;
    if (node != product) return take(fuser, own) && take(fuser, partner);
    if (!take_product(fuser, own, pairing)) return false;
    partner->kind = TERM_PARTNER;
    return true;
}

// Computes the node inside every group that uses it, or inside none. The operand of a widening
// takes half the memory, so it is better stored than the result.
static bool take_all(struct fuser *fuser, struct node *node) {
    struct term *uses = state_of(fuser, node)->uses;
    if (node->primitive != VIEW && !node->is_recomputed && !is_widening(node))
        return uses->next_use ? take_pair(fuser, node)
                              : worth_taking(fuser, uses) && take(fuser, uses);
    for (struct term *term = uses; term; term = term->next_use)
        if (!(node->primitive == VIEW ? has_room_for_view(term) : worth_taking(fuser, term)))
            return false;
    for (struct term *term = uses; term; term = term->next_use) take(fuser, term);
    return true;
}

static void place(struct fuser *fuser, struct node *node) {
    struct node_state *state = state_of(fuser, node);
    if (is_leaf(node->primitive)) {
        for (struct term *term = state->uses; term; term = term->next_use) {
            if (node->primitive == IOTA) term->kind = TERM_POSITION;
            else if (scalar_of(node)) term->kind = TERM_SCALAR;
        }
        if (node->primitive == IOTA && state->stored) store(fuser, node);
    } else if (state->stored || (state->uses && !(can_be_taken(node) && take_all(fuser, node)))) {
        store(fuser, node);
    }
}

// Attention's heads and its batch are mostly two dimensions, and one if the batch is 1. On a CPU
// the interpreter is too slow to stand in for it, so both cases get the same kernel.
static void keep_batch_of_one(struct group *group) {
    if (group->product && group->product->primitive == ATTENTION &&
        last_with_role(group, ROLE_OUTER) == 0 && group->domain.rank < MAX_RANK)
        group_split_dim(group, 0, group->domain.dims[0]);
}

bool fuse(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    const node_list *order = &compilation->order;
    struct fuser fuser = {graph, order,
                          ARENA_NEW(&graph->arena, struct node_state, graph->node_count)};
    analyze(&fuser);
    for (size_t n = order->count; n--;)
        if (count_of(order->items[n])) place(&fuser, order->items[n]);

    for (size_t i = fuser.groups.count; i--;) {
        group_simplify(fuser.groups.items[i]);
        if (is_cpu(compilation->options->target)) keep_batch_of_one(fuser.groups.items[i]);
        LIST_ADD(&graph->arena, compilation->groups, fuser.groups.items[i]);
    }
    return true;
}
