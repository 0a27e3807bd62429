#include "daemon/compiler/ir/print.h"

#include <inttypes.h>

static void print_elements(struct text *text, const struct node *node) {
    for (int64_t i = 0; node->known && i < MIN(count_of(node), 8); i++) {
        if (type_is_float(node->type)) text_add(text, " %g", node->known[i].real);
        else text_add(text, " %" PRId64, node->known[i].whole);
    }
    if (node->known && count_of(node) > 8) text_add(text, " ...");
}

static void print_details(struct text *text, const struct node *node) {
    switch (node->primitive) {
    case INPUT: text_add(text, " %zu", node->input); break;
    case WEIGHT: text_add(text, " %zu", node->data.index); break;
    case LITERAL: print_elements(text, node); break;
    case CONCAT: text_add(text, " along %d", node->axis); break;
    case VIEW:
        text_add(text, " from %" PRId64 " by", node->layout->offset);
        for (int i = 0; i < node->shape.rank; i++)
            text_add(text, " %" PRId64, node->layout->strides[i]);
        break;
    case REDUCE:
    case SCAN:
    case SCATTER: text_add(text, " by %s", primitives[node->combine.by].name); break;
    default: break;
    }
    if (node->stored != node->type) text_add(text, " stored as %s", type_name(node->stored));
    if (node->is_result) text_add(text, " (result)");
}

void graph_print(struct text *text, const node_list *nodes) {
    for (size_t n = 0; n < nodes->count; n++) {
        const struct node *node = nodes->items[n];
        text_add(text, "%%%" PRIu32 " %s%s = %s", node->id, type_name(node->type), shape_of(node),
                 primitives[node->primitive].name);
        for (size_t i = 0; i < node->operand_count; i++)
            text_add(text, " %%%" PRIu32, node->operands[i]->id);
        print_details(text, node);
        if (node->label) text_add(text, "   # %s", node->label);
        text_add(text, "\n");
    }
}
