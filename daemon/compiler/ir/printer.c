#include "daemon/compiler/ir/printer.h"

#include <inttypes.h>

static void print_elements(struct text *text, const struct node *node) {
    for (int64_t i = 0; node->known && i < MIN(count_of(node), 8); i++) {
        if (type_is_float(node->type)) text_add(text, " %g", node->known[i].real);
        else text_add(text, " %" PRId64, node->known[i].whole);
    }
    if (node->known && count_of(node) > 8) text_add(text, " ...");
}

static void print_strides(struct text *text, int64_t offset, const int64_t *strides, int rank) {
    text_add(text, " from %" PRId64 " by", offset);
    for (int i = 0; i < rank; i++) text_add(text, " %" PRId64, strides[i]);
}

static void print_details(struct text *text, const struct node *node) {
    switch (node->primitive) {
    case INPUT: text_add(text, " %zu", node->input); break;
    case WEIGHT: text_add(text, " %zu", node->data.index); break;
    case LITERAL: print_elements(text, node); break;
    case CONCAT: text_add(text, " along %d", node->axis); break;
    case LOOP_END: text_add(text, " for %" PRId64 " trips", node->repeat.trips); break;
    case LOOP_RESULT: text_add(text, " %zu", node->loop_value); break;
    case VIEW:
        print_strides(text, node->layout->offset, node->layout->strides, node->shape.rank);
        break;
    case REDUCE:
    case SCAN:
    case SCATTER: text_add(text, " by %s", primitives[node->combine.by].name); break;
    default: break;
    }
    if (node->stored != node->type) text_add(text, " stored as %s", type_name(node->stored));
    if (node->is_result) text_add(text, " (result)");
}

static void print_node(struct text *text, const struct node *node) {
    text_add(text, "%%%" PRIu32 " %s%s = %s", node->id, type_name(node->type), shape_of(node),
             primitives[node->primitive].name);
    for (size_t i = 0; i < node->operand_count; i++)
        text_add(text, " %%%" PRIu32, node->operands[i]->id);
    print_details(text, node);
    if (node->label) text_add(text, "   # %s", node->label);
    text_add(text, "\n");
}

void print_nodes(struct text *text, const node_list *nodes) {
    for (size_t n = 0; n < nodes->count; n++) print_node(text, nodes->items[n]);
}

static void print_term(struct text *text, const struct term *term) {
    const struct node *node = term->node;
    text_add(text, "    t%zu = %s", term->index,
             term->kind == TERM_LOAD ? "load" : primitives[node->primitive].name);
    for (size_t i = 0; i < LENGTH(term->operands); i++)
        if (term->operands[i]) text_add(text, " t%zu", term->operands[i]->index);
    if (has_address(term))
        print_strides(text, term->access.offset, term->access.strides, term->group->domain.rank);
    if (term->kind == TERM_SCALAR) print_elements(text, node);
    if (term->kind == TERM_REDUCE) text_add(text, " by %s", primitives[node->combine.by].name);
    text_add(text, "   # %%%" PRIu32 "\n", node->id);
}

static void print_expression(struct text *text, const struct group *group) {
    static const char *const roles[] = {[ROLE_OUTER] = "outer",
                                        [ROLE_ROW] = "row",
                                        [ROLE_COLUMN] = "column",
                                        [ROLE_INNER] = "inner"};
    text_add(text, "    over%s", group->domain.rank ? "" : " one point");
    for (int i = 0; i < group->domain.rank; i++)
        text_add(text, "%s %" PRId64 " %s", i ? "," : "", group->domain.dims[i],
                 roles[group->roles[i]]);
    text_add(text, ": store t%zu", group->root->index);
    print_strides(text, group->store.offset, group->store.strides, group->domain.rank);
    if (group->range) text_add(text, ", widen %%%" PRIu32, group->range->id);
    text_add(text, "\n");
    for (size_t i = 0; i < group->terms.count; i++) print_term(text, group->terms.items[i]);
}

void print_groups(struct text *text, const group_list *groups) {
    for (size_t n = 0; n < groups->count; n++) {
        text_add(text, "Group %zu: ", n);
        print_node(text, groups->items[n]->result);
        if (groups->items[n]->root) print_expression(text, groups->items[n]);
    }
}
