// Under the precision f16, a GPU holds large tables of embeddings in f16, as it does the weights of
// products. A table counts as one if its rows go into a product, which would round them anyway.
// Masks and tables of numbers for other uses can need the range and the digits of f32.
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/passes/pipeline.h"

enum { LARGE_TABLE = 1 << 20, SHORTEST_ROW = 32 };

// What lies between an embedding and its first product: sums, scales and norms.
static bool passes_values_on(enum primitive primitive) {
    return primitive == COPY || primitive == VIEW || primitive == CONCAT || primitive == REDUCE ||
           (primitive >= ADD && primitive <= DIVIDE);
}

static bool takes_rows_of_large_table(const struct node *node) {
    if (node->primitive != GATHER || node->constant || node->type != CLD_F32) return false;
    const struct node *table = node->operands[0];
    return table->constant && count_of(table) >= LARGE_TABLE && node->gather.step >= SHORTEST_ROW;
}

static void narrow_table(tensor node) {
    node->graph->label = node->label;
    tensor table = cast(node->operands[0], CLD_F16);
    struct node rows = {.primitive = GATHER,
                        CLD_F16,
                        .shape = node->shape,
                        OPERANDS(table, node->operands[1], node->operands[2]),
                        .gather = node->gather};
    replace_node(node, widen(graph_add(node->graph, &rows)));
}

bool narrow_embeddings(struct compilation *compilation) {
    const struct compile_options *options = compilation->options;
    if (options->precision != CLD_PRECISION_F16 || is_cpu(options->target)) return false;
    struct graph *graph = compilation->graph;
    bool *feeds_product = ARENA_NEW(&graph->arena, bool, graph->node_count), changed = false;
    for (size_t n = compilation->order.count; n--;) {
        tensor node = compilation->order.items[n];
        bool feeds = feeds_product[node->id];
        if (node->primitive == MATMUL || (feeds && passes_values_on(node->primitive))) {
            for (size_t i = 0; i < node->operand_count; i++)
                feeds_product[node->operands[i]->id] = true;
        } else if (feeds && takes_rows_of_large_table(node)) {
            narrow_table(node);
            changed = true;
        }
    }
    return changed;
}
