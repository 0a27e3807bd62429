#include "daemon/compiler/ir/builder.h"

#include "daemon/compiler/ir/fold.h"

// Whether to make the node a literal, which cuts it off from its operands. Other known nodes stay
// as they are, so that a kernel's text does not depend on whether its tensors happen to be small
// enough to fold.
static bool suits_literal(const struct node *node) {
    if (count_of(node) == 0) return true;
    if (!node->known) return false;
    if (count_of(node) == 1) return true;
    bool fuses = node->primitive <= VIEW;
    return !fuses && !type_is_float(node->type);
}

// False for a node that only moves its operands' elements.
static bool computes(const struct node *node) {
    switch (node->primitive) {
    case COPY:
    case BITCAST:
    case WHERE: return false;
    case SCATTER: return node->combine.by != COPY;
    case REDUCE:
    case MATMUL:
    case SCAN:
    case MERGE: return true;
    default: return is_elementwise(node->primitive);
    }
}

// The innermost loop that any of the operands is in, or NULL.
static const struct loop *innermost_loop(const struct node *node) {
    const struct loop *innermost = NULL;
    for (size_t i = 0; i < node->operand_count; i++) {
        const struct loop *loop = node->operands[i]->loop;
        if (loop && (!innermost || loop->depth > innermost->depth)) innermost = loop;
    }
    return innermost;
}

struct node *graph_add(struct graph *graph, const struct node *draft) {
    for (size_t i = 0; i < draft->operand_count; i++)
        if (type_is_storage(draft->operands[i]->type) && computes(draft))
            graph_refute(graph, "%s has no arithmetic: cast or dequantise it first",
                         type_name(draft->operands[i]->type));
    struct node *node = graph_new_node(graph, draft);
    if (!node->known) node->known = fold(node);
    if (suits_literal(node)) {
        node->primitive = LITERAL;
        node->operand_count = 0;
        node->data.bytes = NULL;
    }
    node->constant = node->primitive != INPUT && node->primitive != NONCE;
    for (size_t i = 0; i < node->operand_count; i++) node->constant &= node->operands[i]->constant;
    node->loop = innermost_loop(node);
    return node;
}
