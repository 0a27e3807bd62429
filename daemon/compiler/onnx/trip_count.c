#include "daemon/compiler/onnx/trip_count.h"

#include <string.h>

#include "daemon/compiler/ir/fold.h"

enum { MAX_FOLDED_ELEMENTS = 1 << 22 }; // In all trips together.

// The host runs the body by folding it, again and again. Meanwhile a node's `known` has its
// elements in the present trip. A node that fails to fold once is left out from then on.
struct folded_node {
    tensor node;
    union scalar *elements;
};

typedef LIST(struct folded_node) folded_list;

static struct folded_node with_room(tensor node) {
    return (struct folded_node){node, ARENA_NEW(&node->graph->arena, union scalar, count_of(node))};
}

static bool can_fold(const struct node *node) {
    return node->primitive != TRIP && !is_loop_primitive(node->primitive) &&
           count_of(node) <= MAX_FOLDED;
}

// The body's nodes that the condition and the next values need, each after its operands. They were
// all made after the loop's trip, and in that order.
static folded_list computed_nodes(const struct loop_body *body) {
    struct graph *graph = body->goes_on->graph;
    uint32_t first = body->loop->trip->id, count = graph->node_count - first;
    tensor *needed = ARENA_NEW(&graph->arena, tensor, count);
    for (size_t i = 0; i <= body->next.count; i++) {
        tensor end = i < body->next.count ? body->next.items[i] : body->goes_on;
        if (end->loop == body->loop) needed[end->id - first] = end;
    }
    for (uint32_t n = count; n--;)
        for (size_t i = 0; needed[n] && can_fold(needed[n]) && i < needed[n]->operand_count; i++) {
            tensor operand = needed[n]->operands[i];
            if (operand->loop == body->loop) needed[operand->id - first] = operand;
        }
    folded_list nodes = {0};
    for (uint32_t n = 0; n < count; n++)
        if (needed[n] && can_fold(needed[n])) LIST_ADD(&graph->arena, nodes, with_room(needed[n]));
    return nodes;
}

// Returns the number of elements folded.
static int64_t fold_trip(folded_list *nodes) {
    size_t kept = 0;
    int64_t elements = 0;
    for (size_t n = 0; n < nodes->count; n++) {
        struct folded_node folded = nodes->items[n];
        folded.node->known = fold_to(folded.node, folded.elements) ? folded.elements : NULL;
        if (!folded.node->known) continue;
        elements += count_of(folded.node);
        nodes->items[kept++] = folded;
    }
    nodes->count = kept;
    return elements;
}

// A carried value's elements in one trip.
struct snapshot {
    const union scalar *known; // NULL if the host lacks them.
    union scalar elements[MAX_FOLDED];
};

// Gives the carried values the elements of `values`, which may themselves be carried values.
static void carry_over(const node_list *carried, const node_list *values, struct snapshot *copies) {
    for (size_t i = 0; i < values->count; i++) {
        tensor x = values->items[i];
        bool is_known = x->known && count_of(x) <= MAX_FOLDED;
        copies[i].known =
            is_known ? memcpy(copies[i].elements, x->known, count_of(x) * sizeof *x->known) : NULL;
    }
    for (size_t i = 0; i < values->count; i++) carried->items[i]->known = copies[i].known;
}

int64_t count_trips(struct lowering *lowering, const struct loop_body *body, int64_t most) {
    size_t count = body->carried.count;
    folded_list nodes = computed_nodes(body);
    struct snapshot *copies = ARENA_NEW(&body->goes_on->graph->arena, struct snapshot, 2 * count);
    union scalar trip = {.whole = 0};
    body->loop->trip->known = &trip;
    int64_t trips = 0, work = 0;
    for (; !trips && work < MAX_FOLDED_ELEMENTS; trip.whole++) {
        carry_over(&body->carried, trip.whole ? &body->next : &body->first,
                   copies + trip.whole % 2 * count);
        work += 1 + (int64_t)count + fold_trip(&nodes);
        if (!body->goes_on->known) break;
        if (!body->goes_on->known->whole || trip.whole + 1 == most) trips = trip.whole + 1;
    }

    body->loop->trip->known = NULL;
    for (size_t i = 0; i < count; i++) body->carried.items[i]->known = NULL;
    for (size_t n = 0; n < nodes.count; n++) nodes.items[n].node->known = NULL;
    lowering_count_work(lowering, work / 16); // Folding is far quicker than lowering.
    return trips;
}
