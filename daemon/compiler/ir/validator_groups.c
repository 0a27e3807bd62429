// The invariants of groups.
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/validator.h"

// What the groups so far have stored: by node, a number of elements.
typedef const int64_t *stored_counts;

// The pieces of a concatenation may be read before it is whole.
static bool is_in_memory(const struct node *node, stored_counts stored) {
    if (node->primitive == CONCAT) return stored[node->id] > 0;
    return (is_leaf(node->primitive) && node->primitive != IOTA) ||
           stored[node->id] == count_of(node);
}

// Templates and the other hand-written kernels read their operands from memory, through views.
static const char *check_operands_in_memory(const struct node *node, stored_counts stored) {
    for (size_t i = 0; i < node->operand_count; i++)
        REQUIRE(is_in_memory(memory_of(node->operands[i], &(struct layout){0}), stored),
                "its group reads an operand that is not in memory yet");
    return NULL;
}

static bool stays_inside(const struct group *group, const struct access *access,
                         const struct node *node) {
    struct layout layout = group_layout(group, access);
    return layout_fits(&layout, count_of(node));
}

static bool kind_suits_node(const struct term *term) {
    enum primitive primitive = term->node->primitive;
    switch (term->kind) {
    case TERM_LOAD: return true;
    case TERM_SCALAR: return scalar_of(term->node);
    case TERM_POSITION: return primitive == IOTA;
    case TERM_ALIAS: return primitive == VIEW;
    case TERM_COMPUTE: return is_elementwise(primitive) || primitive == GATHER;
    case TERM_REDUCE: return primitive == REDUCE && term->group->reduces;
    case TERM_PARTNER: return term->group->pairing && term->node == term->group->product;
    case TERM_PRODUCT: return is_product(primitive) && term->node == term->group->product;
    }
    return false;
}

// A gather's table is no term, since it is read at computed positions.
static const char *check_term_operands(const struct term *term, stored_counts stored) {
    const struct node *node = term->node;
    bool has_table = node->primitive == GATHER;
    REQUIRE(!has_table || is_in_memory(node->operands[0], stored),
            "its group reads a table that is not in memory yet");
    for (size_t i = has_table; i < node->operand_count; i++) {
        const struct term *operand = term->operands[i];
        REQUIRE(operand && operand->group == term->group && operand->node == node->operands[i],
                "a term of its group lacks the term of an operand");
    }
    return NULL;
}

static const char *check_term(const struct term *term, stored_counts stored) {
    REQUIRE(kind_suits_node(term), "a term of its group is of the wrong kind for its node");
    REQUIRE(!has_address(term) || stays_inside(term->group, &term->access, term->node),
            "its group reads outside a tensor");
    switch (term->kind) {
    case TERM_LOAD:
        return is_in_memory(term->node, stored) ? NULL
                                                : "its group loads what is not in memory yet";
    case TERM_SCALAR:
    case TERM_PARTNER:
    case TERM_POSITION: return NULL;
    case TERM_PRODUCT: return check_operands_in_memory(term->node, stored);
    default: return check_term_operands(term, stored);
    }
}

static const char *check_domain(const struct group *group) {
    REQUIRE(group->domain.rank >= 0 && group->domain.rank <= MAX_RANK,
            "its group has too many dimensions");
    for (int i = 0; i < group->domain.rank; i++) {
        enum role role = group->roles[i];
        REQUIRE(group->domain.dims[i] > 0, "its group has an empty dimension");
        REQUIRE(
            role == ROLE_OUTER || (role == ROLE_INNER ? group->reduces : !!group->product),
            "a dimension of its group has the role of a product or reduction that is not there");
    }
    if (!group->product) return NULL;
    struct product_sizes sizes = sizes_of(group->product);
    REQUIRE(!group->reduces, "its group holds both a product and a reduction");
    REQUIRE(group_count(group, ROLE_OUTER) == sizes.batches &&
                group_count(group, ROLE_ROW) == sizes.rows &&
                group_count(group, ROLE_COLUMN) << (group->pairing == HALVED) == sizes.columns,
            "its group does not visit each sum of its product once");
    return NULL;
}

static const char *check_group(const struct group *group, stored_counts stored) {
    const char *rule = check_domain(group);
    if (rule) return rule;
    REQUIRE(group->result->primitive == RANGE || stays_inside(group, &group->store, group->result),
            "its group stores outside it");
    REQUIRE(!group->range ||
                is_in_memory(memory_of(group->range->operands[0], &(struct layout){0}), stored),
            "its group widens a range that is not cleared yet");
    if (!group->root) return check_operands_in_memory(group->result, stored);
    REQUIRE(group->root->group == group && group->root->node->type == group->result->type,
            "its group stores a term of another group or type");
    for (size_t i = 0; i < group->terms.count && !rule; i++) {
        const struct term *term = group->terms.items[i];
        REQUIRE(term->group == group && term->index == i, "a term of its group is misplaced");
        rule = check_term(term, stored);
    }
    return rule;
}

static int64_t elements_stored(const struct group *group) {
    int64_t count = 1;
    for (int i = 0; i < group->domain.rank; i++)
        if (group->store.strides[i]) count *= group->domain.dims[i];
    return count;
}

void validate_groups(struct graph *graph, const node_list *results, const group_list *groups,
                     const char *pass) {
    int64_t *stored = ARENA_NEW(&graph->arena, int64_t, graph->node_count);
    for (size_t n = 0; n < groups->count; n++) {
        const struct group *group = groups->items[n];
        const char *rule = check_group(group, stored);
        if (rule) fail_validation(graph, group->result, pass, rule);
        stored[group->result->id] += elements_stored(group);
        if (group->range) stored[group->range->id] = count_of(group->range);
    }
    for (size_t i = 0; i < results->count; i++)
        if (stored[results->items[i]->id] != count_of(results->items[i]))
            fail_validation(graph, results->items[i], pass, "a result is not stored exactly once");
}
