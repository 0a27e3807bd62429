#include "daemon/compiler/ir/graph.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/headroom.h"

// Passes, plan and the driver's kernel objects take about this multiple of the nodes' memory.
enum { PLAN_EXPANSION = 4 };

bool graph_attempt(struct graph *graph, void (*build)(void *context), void *context) {
    jmp_buf escape;
    graph->escape = &escape;
    if (setjmp(escape)) {
        graph->escape = NULL;
        return false;
    }
    build(context);
    graph->escape = NULL;
    return true;
}

void graph_escape(struct graph *graph) { longjmp(*graph->escape, 1); }

void graph_fail(struct graph *graph, cld_status status, const char *format, ...) {
    struct error cause = {0};
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&cause, status, format, arguments);
    va_end(arguments);
    if (graph->label) error_set(&graph->error, status, "%s: %s", graph->label, cause.message);
    else graph->error = cause;
    graph_escape(graph);
}

void graph_match(struct graph *graph, int64_t a, int64_t b, const char *what,
                 const struct node *first, const struct node *second) {
    if (a == b) return;
    graph->conflict[0] = a;
    graph->conflict[1] = b;
    graph_fail(graph, CLD_INVALID, "%s, %s x %s", what, shape_of(first), shape_of(second));
}

void graph_deinit(struct graph *graph) {
    if (graph->set_aside_bytes) headroom_put_back(PLAN_EXPANSION * graph->set_aside_bytes);
    graph->set_aside_bytes = 0;
    arena_deinit(&graph->arena);
}

void graph_check_shape(struct graph *graph, cld_type type, const struct shape *shape) {
    size_t bytes;
    if (!type_size(type))
        graph_fail(graph, CLD_UNSUPPORTED, "element type %" PRId32 " is not supported", type);
    if (!tensor_bytes(type, shape->rank, shape->dims, &bytes))
        graph_fail(graph, CLD_INVALID, "the shape %s is negative or too large",
                   shape_text(&graph->arena, shape));
}

// Asks for host memory as the graph grows. A few lines with a loop can unroll to gigabytes, which
// is more than any margin of the daemon's.
static void set_memory_aside(struct graph *graph) {
    size_t growth = arena_bytes(&graph->arena) - graph->set_aside_bytes;
    if (growth < GUARANTEED_BYTES) return;
    headroom_note_allocated(growth);
    if (!headroom_set_aside(PLAN_EXPANSION * growth))
        graph_fail(graph, CLD_NO_MEMORY,
                   "the daemon has no host memory to plan more than %" PRIu32 " primitives",
                   graph->node_count);
    graph->set_aside_bytes += growth;
}

struct node *graph_new_node(struct graph *graph, const struct node *draft) {
    graph_check_shape(graph, draft->type, &draft->shape);
    if (graph->node_count >= MAX_NODES)
        graph_fail(graph, CLD_OVER_QUOTA, "the graph needs more than %d primitives", MAX_NODES);
    set_memory_aside(graph);

    struct node *node = arena_duplicate(&graph->arena, draft, sizeof *draft);
    node->graph = graph;
    node->id = graph->node_count++;
    node->label = graph->label;
    node->stored = node->type;
    node->operands = arena_duplicate(&graph->arena, draft->operands,
                                     draft->operand_count * sizeof(struct node *));
    return node;
}

// Depth first, on a stack of its own: a chain of nodes can be as long as a client likes.
static inline __attribute__((always_inline)) node_list
order_by(struct graph *graph, const node_list *results,
         node_list (*sources_of)(const struct node *node)) {
    struct visit {
        struct node *node;
        node_list sources; // Those that are still to be visited.
    } *stack = reallocate(NULL, graph->node_count + 1, sizeof *stack), *top = stack;
    bool *seen = ARENA_NEW(&graph->arena, bool, graph->node_count);
    node_list order = {ARENA_NEW(&graph->arena, struct node *, graph->node_count)};
    struct visit visit = {NULL, *results};
    while (visit.node || visit.sources.count) {
        if (!visit.sources.count) {
            order.items[order.count++] = visit.node;
            visit = *--top;
            continue;
        }
        struct node *source = *visit.sources.items++;
        visit.sources.count--;
        if (seen[source->id]) continue;
        seen[source->id] = true;
        *top++ = visit;
        visit = (struct visit){source, sources_of(source)};
    }
    free(stack);
    return order;
}

node_list graph_order_by(struct graph *graph, const node_list *results,
                         node_list (*sources_of)(const struct node *node)) {
    return order_by(graph, results, sources_of);
}

static node_list operands_of(const struct node *node) {
    return (node_list){node->operands, node->operand_count};
}

node_list graph_order(struct graph *graph, const node_list *results) {
    return order_by(graph, results, operands_of);
}

const char *shape_of(const struct node *node) {
    return shape_text(&node->graph->arena, &node->shape);
}

struct node *memory_of(struct node *node, struct layout *layout) {
    if (node->primitive != VIEW) {
        *layout = layout_dense(&node->shape);
        return node;
    }
    *layout = *node->layout;
    node = node->operands[0];
    while (node->primitive == VIEW && layout_compose(layout, node->layout, layout))
        node = node->operands[0];
    return node;
}

struct layout layout_in_memory(struct node *node) {
    struct layout layout;
    memory_of(node, &layout);
    return layout;
}

struct node *under_reshapes(struct node *node) {
    while (node->primitive == VIEW && layout_is_dense(node->layout) &&
           count_of(node) == count_of(node->operands[0]))
        node = node->operands[0];
    return node;
}

const union scalar *scalar_of(const struct node *node) {
    if (node->primitive == VIEW) node = node->operands[0];
    return node->primitive == LITERAL && count_of(node) == 1 ? node->known : NULL;
}
