// Makes the elementwise work and the reductions that give a product its only row a prologue of that
// product: each work-group computes the row for itself, into local memory. On a GPU that is quicker
// than a launch. In a decoder's step it takes the norms, and the activation of the MLP. A small
// int8 product takes the elementwise work that quantises its rows in the same way, and a small or
// narrow product on tensor cores takes the work that gives it many rows.
#include "daemon/compiler/codegen/vectorization.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/tiling.h"

// A row may take this much local memory, or twice as much on a GPU with tensor cores.
enum { ROW_BYTES = 16 << 10, LANES = 4, MOST_ARGUMENT_BYTES = 640 };

// What is known of a node in memory.
struct row_state {
    struct group *producer;
    size_t readers, takers; // The takers are the readers that could compute it themselves.
};

static struct row_state *state_of(struct row_state *states, struct node *operand) {
    return &states[memory_of(operand, &(struct layout){0})->id];
}

static void count_readers(struct row_state *states, const struct group *group) {
    const struct node *node = group->root ? group->product : group->result;
    for (size_t i = 0; node && i < node->operand_count; i++)
        state_of(states, node->operands[i])->readers++;
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        if (term->kind == TERM_LOAD) states[term->node->id].readers++;
        if (term->kind == TERM_COMPUTE && term->node->primitive == GATHER)
            states[term->node->operands[0]->id].readers++;
    }
}

static bool can_be_prologue(const struct group *group, const struct target *target) {
    const struct node *result = group->result;
    int last = group->domain.rank - 1;
    return group->root && !group->product && !group->range && !result->constant &&
           !result->is_result && result->primitive != CONCAT && !group_has_check(group) &&
           suits_vectors(group, target, last, LANES) && group->store.strides[last] == 1;
}

static bool takes_row(const struct node *product, const struct group *producer,
                      const struct target *target) {
    const struct kernel_template *kernel = product->matmul.kernel;
    const struct node *row = producer->result;
    int64_t length = group_count(producer, producer->reduces ? ROLE_INNER : ROLE_OUTER);
    return count_of(product) == product->shape.dims[COLUMN_AXIS] &&
           count_of(product) * product->matmul.depth <=
               kernel->prologue_weights * target->compute_units &&
           type_widened(row->stored) == CLD_F32 && length == count_of(row) &&
           shape_count(&producer->domain) == length &&
           length * type_size(row->stored) <= (size_t)(kernel->on_tensor_cores ? 2 : 1) * ROW_BYTES;
}

// A producer that reduces must do so along the product's rows.
static bool takes_rows(const struct node *product, const struct group *producer) {
    struct layout store = group_layout(producer, &producer->store);
    return layout_is_dense(&store) &&
           group_count(producer, ROLE_INNER) == size_of(product->operands[0], COLUMN_AXIS);
}

// The producer's last dimension must be a row. The first product that takes it may split one off.
static bool takes_points(const struct node *product, const struct row_state *state) {
    struct group *producer = state->producer;
    struct layout store = group_layout(producer, &producer->store);
    int last = producer->domain.rank - 1;
    int64_t length = size_of(product->operands[0], COLUMN_AXIS), size = producer->domain.dims[last];
    if (!layout_is_dense(&store)) return false;
    if (!state->takers && size > length && size % length == 0 && last + 1 < MAX_RANK)
        group_split_dim(producer, last++, length);
    return producer->domain.dims[last] == length;
}

// Gives the product the template that would compute its rows. False if none would.
static bool find_template_for_rows(struct node *product, const struct group *producer,
                                   const struct target *target) {
    const struct kernel_template *own = product->matmul.kernel, *taker = own->prologue_taker;
    if (taker && template_is_available(taker, target) &&
        !is_rejected((struct template_use){taker, FORM_PRODUCT}, target)) {
        struct node taken = *product;
        taken.matmul.kernel = taker;
        taken.matmul.tile = taker->tiling ? choose_tile(&taken, target, NULL) : NULL;
        if (find_template_for_rows(&taken, producer, target)) {
            product->matmul = taken.matmul;
            return true;
        }
    }
    return own->has_pointwise_prologue &&
           (own->suits_prologue ? own->suits_prologue(product, producer, target)
                                : !producer->reduces);
}

static bool takes_prologue(const struct group *group, const struct row_state *state,
                           const struct target *target) {
    struct node *product = group->product;
    const struct kernel_template *kernel = product->matmul.kernel;
    const struct group *producer = state->producer;
    if (product->matmul.window || under_reshapes(product->operands[0]) != producer->result ||
        group->result->loop != producer->result->loop ||
        group->argument_bytes + producer->argument_bytes > MOST_ARGUMENT_BYTES ||
        !can_be_prologue(producer, target))
        return false;
    if (kernel->prologue_weights) return takes_row(product, producer, target);
    struct node trial = *product;
    return batch_count(product) == 1 && find_template_for_rows(&trial, producer, target) &&
           (producer->reduces ? takes_rows(product, producer) : takes_points(product, state));
}

bool fuse_prologues(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    const struct target *target = compilation->options->target;
    const group_list *groups = &compilation->groups;
    if (is_cpu(target)) return false;
    struct row_state *states = ARENA_NEW(&graph->arena, struct row_state, graph->node_count);
    bool has_takers = false;
    for (size_t n = 0; n < groups->count; n++) {
        struct group *group = groups->items[n];
        states[group->result->id].producer = group;
        if (!group->product) continue;
        struct row_state *row = state_of(states, group->product->operands[0]);
        if (row->producer && takes_prologue(group, row, target)) row->takers++, has_takers = true;
    }
    for (size_t n = 0; has_takers && n < groups->count; n++)
        count_readers(states, groups->items[n]);
    for (size_t n = 0; has_takers && n < groups->count; n++) {
        struct group *group = groups->items[n];
        if (!group->product) continue;
        const struct row_state *row = state_of(states, group->product->operands[0]);
        if (!row->takers || row->takers != row->readers) continue;
        find_template_for_rows(group->product, row->producer, target);
        group->prologue = row->producer;
        row->producer->is_absorbed = true;
    }
    return has_takers;
}
