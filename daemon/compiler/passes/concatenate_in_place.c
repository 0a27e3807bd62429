// A piece of a concatenation that has other readers too is stored, and then copied to its place.
// This pass has it computed there at once. The piece becomes a view of the concatenation, through
// which its other readers find it.
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

// What the groups do with a node's memory.
struct memory_uses {
    group_list writers;
    LIST(struct term *) loads;
    node_list operands; // Views of it that are the left operand of a product.
    bool is_pinned;     // Some other kernel relies on its layout.
};

static void note_operands(struct memory_uses *uses, const struct node *node) {
    for (size_t i = 0; i < node->operand_count; i++) {
        tensor memory = memory_of(node->operands[i], &(struct layout){0});
        if (i == 0 && node->primitive == MATMUL && node->matmul.kernel->file)
            LIST_ADD(&node->graph->arena, uses[memory->id].operands, node->operands[i]);
        else uses[memory->id].is_pinned = true;
    }
}

static struct memory_uses *find_uses_of_memory(const struct compilation *compilation) {
    struct arena *arena = &compilation->graph->arena;
    struct memory_uses *uses = ARENA_NEW(arena, struct memory_uses, compilation->graph->node_count);
    for (size_t n = 0; n < compilation->groups.count; n++) {
        struct group *group = compilation->groups.items[n];
        LIST_ADD(arena, uses[group->result->id].writers, group);
        uses[group->result->id].is_pinned |= !group->root;
        if (!group->root || group->product)
            note_operands(uses, group->root ? group->product : group->result);
        for (size_t i = 0; i < group->terms.count; i++) {
            struct term *term = group->terms.items[i];
            if (term->kind == TERM_LOAD) LIST_ADD(arena, uses[term->node->id].loads, term);
            if (term->kind == TERM_COMPUTE && term->node->primitive == GATHER)
                uses[term->node->operands[0]->id].is_pinned = true;
        }
    }
    return uses;
}

static bool is_temporary(const struct node *node) {
    return !is_leaf(node->primitive) && node->primitive != VIEW && !node->constant &&
           !node->is_result && !node->loop;
}

// The piece that the group copies whole into a concatenation, or NULL.
static tensor copied_piece(const struct group *group) {
    if (group->result->primitive != CONCAT || !is_temporary(group->result)) return NULL;
    const struct term *term = group->root;
    while (term->kind == TERM_ALIAS) term = term->operands[0];
    struct layout read = group_layout(group, &term->access);
    bool is_whole = layout_is_dense(&read) && shape_count(&read.shape) == count_of(term->node);
    return term->kind == TERM_LOAD && is_whole && is_temporary(term->node) ? term->node : NULL;
}

// Templates have arranged their operands in runs of up to 16 bytes, which must stay whole.
static bool keeps_alignment(const struct layout *place, cld_type type) {
    int last = place->shape.rank - 1;
    if (last < 0 || place->strides[last] != 1) return false;
    int64_t misfit = place->offset | place->shape.dims[last];
    for (int i = 0; i < last; i++) misfit |= place->strides[i];
    return misfit % (type_size(type) == 1 ? 16 : 8) == 0;
}

// Splitting a group's dimensions does it no harm, even if the piece then stays where it is.
static bool can_follow(const struct memory_uses *uses, const struct layout *place) {
    bool can = true;
    for (size_t i = 0; can && i < uses->operands.count; i++) {
        struct layout layout = layout_in_memory(uses->operands.items[i]);
        can = layout_compose(&layout, place, &layout);
    }
    for (size_t i = 0; can && i < uses->writers.count; i++)
        can = group_refine(uses->writers.items[i], &uses->writers.items[i]->store, place);
    for (size_t i = 0; can && i < uses->loads.count; i++)
        can = group_refine(uses->loads.items[i]->group, &uses->loads.items[i]->access, place);
    return can;
}

static void store_in_place(struct group *group, tensor formula, tensor whole,
                           const struct layout *place) {
    if (group->product == group->result) group->product = formula;
    if (group->root->node == group->result) group->root->node = formula;
    group->result = whole;
    group_compose(group, &group->store, place, &group->store);
}

static void load_in_place(struct term *term, tensor whole, const struct layout *place) {
    struct arena *arena = &whole->graph->arena;
    struct term *load = ARENA_NEW(arena, struct term, 1);
    *load = (struct term){term->group, whole, .index = term->group->terms.count};
    group_compose(term->group, &term->access, place, &load->access);
    LIST_ADD(arena, term->group->terms, load);
    term->kind = TERM_ALIAS;
    term->operands[0] = load;
}

static bool move_piece(tensor piece, const struct group *copy, const struct memory_uses *uses) {
    struct graph *graph = piece->graph;
    tensor whole = copy->result;
    struct layout store = group_layout(copy, &copy->store), place = layout_dense(&piece->shape);
    store = layout_simplify(&store);
    if (uses->is_pinned || (uses->operands.count && piece->stored != whole->stored) ||
        !keeps_alignment(&store, piece->type) || !layout_compose(&place, &store, &place) ||
        !can_follow(uses, &place))
        return false;

    graph->label = piece->label;
    tensor formula = graph_new_node(graph, piece);
    for (size_t i = 0; i < uses->writers.count; i++)
        store_in_place(uses->writers.items[i], formula, whole, &place);
    for (size_t i = 0; i < uses->loads.count; i++)
        load_in_place(uses->loads.items[i], whole, &place);
    piece->primitive = VIEW;
    piece->operands[0] = whole;
    piece->operand_count = 1;
    piece->layout = arena_duplicate(&graph->arena, &place, sizeof place);
    return true;
}

// It walks backwards, so a concatenation has found its own place before its pieces look for theirs.
bool concatenate_in_place(struct compilation *compilation) {
    group_list *groups = &compilation->groups;
    struct memory_uses *uses = NULL;
    size_t first_kept = groups->count;
    for (size_t n = groups->count; n--;) {
        struct group *group = groups->items[n];
        tensor piece = copied_piece(group);
        if (piece && !uses) uses = find_uses_of_memory(compilation);
        if (!piece || !move_piece(piece, group, &uses[piece->id]))
            groups->items[--first_kept] = group;
    }
    if (!first_kept) return false;
    groups->items += first_kept;
    groups->count -= first_kept;
    return true;
}
