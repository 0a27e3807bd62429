#include "daemon/compiler/onnx/checkpoints.h"

#include <stdlib.h>

#include "daemon/base/text.h"
#include "daemon/compiler/ir/blocks.h"

enum { MOST_BYTES = 1 << 20 }; // Of a checkpoint's nodes.

struct checkpoint {
    struct text key; // The inputs' shapes, and the readbacks that led here.
    struct graph graph;
    node_list nodes;          // All of the graph's.
    LIST(uint32_t) ids;       // Of the model's live values.
    tensor *values;           // One for each of `ids`.
    struct lowering lowering; // For its counts and `positions`.
};

static void checkpoint_free(struct checkpoint *checkpoint) {
    if (!checkpoint) return;
    text_deinit(&checkpoint->key);
    graph_deinit(&checkpoint->graph);
    free(checkpoint);
}

void checkpoints_deinit(struct checkpoints *checkpoints) {
    for (size_t i = 0; i < LENGTH(checkpoints->items); i++) checkpoint_free(checkpoints->items[i]);
}

static struct text key_of(const struct lowering *lowering) {
    const struct plan_key *key = lowering->key;
    struct text text = {0};
    for (size_t i = 0; i < lowering->model->graph->blocks[0]->n_inputs; i++) {
        const struct shape *shape = key->inputs[i];
        text_add_bytes(&text, &(int){shape ? shape->rank : -1}, sizeof(int));
        if (shape) text_add_bytes(&text, shape->dims, shape->rank * sizeof *shape->dims);
    }
    text_add_bytes(&text, key->readbacks, key->readbacks_size);
    return text;
}

static bool leads_to(const struct checkpoint *checkpoint, const struct text *key) {
    return checkpoint && checkpoint->key.length <= key->length &&
           !memcmp(checkpoint->key.characters, key->characters, checkpoint->key.length);
}

// Copying nodes

// Later operators can reach these too, so they belong to the node as its operands do.
static node_list sources_of(const struct node *node) {
    if (!node->softmax.scores && !node->unrounded)
        return (node_list){node->operands, node->operand_count};
    struct arena *arena = &node->graph->arena;
    node_list sources = {0};
    for (size_t i = 0; i < node->operand_count; i++) LIST_ADD(arena, sources, node->operands[i]);
    if (node->softmax.scores) LIST_ADD(arena, sources, node->softmax.scores);
    if (node->unrounded) LIST_ADD(arena, sources, node->unrounded);
    return sources;
}

static size_t known_bytes(const struct node *node) {
    return node->known ? count_of(node) * sizeof *node->known : 0;
}

static size_t literal_bytes(const struct node *node) {
    return node->primitive == LITERAL && node->data.bytes ? count_of(node) * type_size(node->type)
                                                          : 0;
}

static bool can_copy(const node_list *nodes) {
    size_t bytes = 0;
    for (size_t i = 0; i < nodes->count; i++) {
        const struct node *node = nodes->items[i];
        if (node->primitive > SUPPRESS || node->container || node->loop) return false;
        bytes += sizeof *node + sizeof(struct layout) + known_bytes(node) + literal_bytes(node);
    }
    return bytes <= MOST_BYTES;
}

// The copy still points to the original's sources.
static tensor copy_node(struct graph *graph, const struct node *node) {
    struct arena *arena = &graph->arena;
    tensor copy = arena_duplicate(arena, node, sizeof *node);
    copy->graph = graph;
    copy->id = graph->node_count++;
    copy->custom_gradient = NULL;
    copy->operands = arena_duplicate(arena, node->operands, node->operand_count * sizeof(tensor));
    if (node->label) copy->label = arena_duplicate(arena, node->label, strlen(node->label) + 1);
    if (node->known) copy->known = arena_duplicate(arena, node->known, known_bytes(node));
    if (node->primitive == LITERAL && node->data.bytes)
        copy->data.bytes = arena_duplicate(arena, node->data.bytes, literal_bytes(node));
    if (node->primitive == VIEW)
        copy->layout = arena_duplicate(arena, node->layout, sizeof *node->layout);
    if (node->primitive == PACK_BLOCKS)
        copy->blocks = arena_duplicate(arena, node->blocks, sizeof *node->blocks);
    if (node->primitive == MATMUL && node->matmul.window)
        copy->matmul.window =
            arena_duplicate(arena, node->matmul.window, sizeof *node->matmul.window);
    return copy;
}

// Sets copies[id] for each of the nodes, among which all their sources must be.
static void copy_nodes(struct graph *graph, const node_list *nodes, tensor *copies) {
    for (size_t i = 0; i < nodes->count; i++)
        copies[nodes->items[i]->id] = copy_node(graph, nodes->items[i]);
    for (size_t i = 0; i < nodes->count; i++) {
        tensor copy = copies[nodes->items[i]->id];
        for (size_t j = 0; j < copy->operand_count; j++)
            copy->operands[j] = copies[copy->operands[j]->id];
        if (copy->softmax.scores) copy->softmax.scores = copies[copy->softmax.scores->id];
        if (copy->unrounded) copy->unrounded = copies[copy->unrounded->id];
    }
}

// Resuming and saving

static void restore(struct lowering *lowering, const struct checkpoint *checkpoint) {
    const Cld__Graph *wire = lowering->model->graph;
    struct lowering fresh = *lowering;
    *lowering = checkpoint->lowering;
    lowering->graph = fresh.graph;
    lowering->key = fresh.key;
    lowering->stage = fresh.stage;
    lowering->values = memset(fresh.values, 0, (wire->value_count + 1) * sizeof(tensor));
    lowering->positions =
        memcpy(fresh.positions, checkpoint->lowering.positions, wire->n_blocks * sizeof(uint32_t));
    tensor *copies = ARENA_NEW(&fresh.graph->arena, tensor, checkpoint->graph.node_count);
    copy_nodes(fresh.graph, &checkpoint->nodes, copies);
    for (size_t i = 0; i < checkpoint->ids.count; i++)
        lowering->values[checkpoint->ids.items[i]] = copies[checkpoint->values[i]->id];
}

void checkpoints_resume(struct checkpoints *checkpoints, struct lowering *lowering) {
    struct text key = key_of(lowering);
    const struct checkpoint *furthest = NULL;
    pthread_mutex_lock(&checkpoints->lock);
    for (size_t i = 0; i < LENGTH(checkpoints->items); i++) {
        const struct checkpoint *checkpoint = checkpoints->items[i];
        if (leads_to(checkpoint, &key) && (!furthest || leads_to(furthest, &checkpoint->key)))
            furthest = checkpoint;
    }
    if (furthest) restore(lowering, furthest);
    pthread_mutex_unlock(&checkpoints->lock);
    text_deinit(&key);
}

// The new checkpoint replaces one that its job has passed, or else the oldest.
static void add_checkpoint(struct checkpoints *checkpoints, struct checkpoint *taken) {
    struct checkpoint **items = checkpoints->items;
    pthread_mutex_lock(&checkpoints->lock);
    size_t place = 0;
    while (place + 1 < LENGTH(checkpoints->items) && !leads_to(items[place], &taken->key)) place++;
    struct checkpoint *replaced = items[place];
    for (; place; place--) items[place] = items[place - 1];
    items[0] = taken;
    pthread_mutex_unlock(&checkpoints->lock);
    checkpoint_free(replaced);
}

void checkpoints_save(struct checkpoints *checkpoints, const struct lowering *lowering) {
    const Cld__Graph *wire = lowering->model->graph;
    struct graph *graph = lowering->graph;
    LIST(uint32_t) ids = {0};
    node_list live = {0};
    for (uint32_t id = 1; id <= wire->value_count; id++) {
        if (!lowering_is_live(lowering, id) || lowering->values[id]->loop) continue;
        LIST_ADD(&graph->arena, ids, id);
        LIST_ADD(&graph->arena, live, lowering->values[id]);
    }
    node_list nodes = graph_order_by(graph, &live, sources_of);
    if (!can_copy(&nodes)) return;

    struct checkpoint *checkpoint = allocate(1, sizeof *checkpoint);
    struct arena *arena = &checkpoint->graph.arena;
    tensor *copies = ARENA_NEW(&graph->arena, tensor, graph->node_count);
    copy_nodes(&checkpoint->graph, &nodes, copies);
    for (size_t i = 0; i < nodes.count; i++)
        LIST_ADD(arena, checkpoint->nodes, copies[nodes.items[i]->id]);
    checkpoint->values = ARENA_NEW(arena, tensor, ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        LIST_ADD(arena, checkpoint->ids, ids.items[i]);
        checkpoint->values[i] = copies[live.items[i]->id];
    }
    checkpoint->key = key_of(lowering);
    checkpoint->lowering = *lowering;
    checkpoint->lowering.positions =
        arena_duplicate(arena, lowering->positions, wire->n_blocks * sizeof(uint32_t));
    add_checkpoint(checkpoints, checkpoint);
}
