// A piece runs in one go, so no path may leave it for the CPU and come back. A node's piece is
// therefore numbered by the most times that any path to it has left cld. That gives the fewest
// pieces, since such a path needs a piece for each of its stays.
#include "client/onnxruntime/partition.h"

#include <sys/param.h>

static bool is_taken(const struct node *node) { return !node->refusal && !*node->provider; }

static bool are_together(const struct node *a, const struct node *b) {
    return is_taken(a) && is_taken(b) && a->piece == b->piece;
}

// For a node on the CPU, `piece` is the first piece that can use its results.
static void place_early(const struct graph *graph) {
    EACH (node, graph->nodes) {
        node->piece = 0;
        EACH (need, node->needs) {
            const struct node *producer = need->producer;
            if (!producer) continue;
            size_t earliest = producer->piece + (is_taken(producer) && !is_taken(node));
            node->piece = MAX(node->piece, earliest);
        }
    }
}

// Work on constants alone, such as dequantising weights, moves to the first piece that uses it. The
// daemon then does it once, and its results do not travel in every run.
static void place_constants_late(const struct graph *graph) {
    EACH (node, graph->nodes) {
        bool is_constant = is_taken(node);
        EACH (need, node->needs)
            is_constant &=
                need->is_constant || (need->producer && need->producer->piece == SIZE_MAX);
        if (is_constant) node->piece = SIZE_MAX;
    }
    for (size_t i = graph->nodes.count; i--;) {
        struct node *node = graph->nodes.items[i];
        if (node->piece == SIZE_MAX) node->piece = 0; // No node uses it.
        size_t latest = node->piece - !is_taken(node);
        EACH (need, node->needs)
            if (need->producer && is_taken(need->producer))
                need->producer->piece = MIN(need->producer->piece, latest);
    }
}

// Whether a value is made in the node's piece, or is an ordinary input of some node there.
static bool is_at_hand(const struct graph *graph, const struct node *node,
                       const struct value *value) {
    if (value->is_constant || (value->producer && are_together(value->producer, node))) return true;
    EACH (other, graph->nodes)
        for (size_t i = 0; i < other->given_count; i++)
            if (other->needs.items[i] == value && are_together(other, node)) return true;
    return false;
}

// Refuses the nodes that need a value which cannot reach them. Returns whether there were any.
static bool refuse_cut_off(struct scratch *scratch, struct graph *graph) {
    bool refused = false;
    EACH (node, graph->nodes)
        for (size_t i = 0; i < node->needs.count; i++) {
            const struct value *need = node->needs.items[i];
            struct node *producer = need->producer;
            const char *reason = NULL;
            if (need->obstacle && producer && (is_taken(node) || is_taken(producer)) &&
                !are_together(node, producer))
                reason = describe_obstacle(scratch, need);
            else if (i >= node->given_count && is_taken(node) && !runtime_passes_captures() &&
                     !is_at_hand(graph, node, need))
                reason = scratch_format(scratch,
                                        "its subgraph uses \"%s\", which ONNX Runtime hands to a "
                                        "provider only from 1.27 on",
                                        need->name);
            if (reason) refuse_cluster(graph, node, reason);
            refused |= reason != NULL;
        }
    return refused;
}

static void take_all_or_none(const struct graph *graph) {
    bool all = true;
    EACH (node, graph->nodes) all &= is_taken(node);
    EACH (node, graph->nodes)
        if (!all && is_taken(node))
            node->refusal = "before 1.23.1, ONNX Runtime lets a provider take only a whole graph";
}

static struct pieces list_pieces(struct scratch *scratch, const struct graph *graph) {
    struct pieces pieces = {SCRATCH_NEW(scratch, struct nodes, graph->nodes.count)};
    EACH (node, graph->nodes)
        if (is_taken(node)) pieces.items[node->piece].count++;
    for (struct nodes *piece = pieces.items; piece < pieces.items + graph->nodes.count; piece++)
        if (piece->count)
            *piece = (struct nodes){SCRATCH_NEW(scratch, struct node *, piece->count)};
    EACH (node, graph->nodes) {
        struct nodes *piece = &pieces.items[node->piece];
        if (is_taken(node)) piece->items[piece->count++] = node;
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (pieces.items[i].count) pieces.items[pieces.count++] = pieces.items[i];
    return pieces;
}

struct pieces partition(struct scratch *scratch, const struct daemon *daemon, struct graph *graph) {
    for (;;) {
        if (!runtime_mixes_with_cpu()) take_all_or_none(graph);
        place_early(graph);
        place_constants_late(graph);
        if (refuse_cut_off(scratch, graph)) continue;
        struct pieces pieces = list_pieces(scratch, graph);
        bool refused = false;
        for (size_t i = 0; i < pieces.count; i++)
            refused |= refuse_culprit(scratch, daemon, graph, pieces.items[i]);
        if (!refused) return pieces;
    }
}
