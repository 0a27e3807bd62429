#include "client/onnx/body.h"

#include <stdlib.h>
#include <string.h>

#include "proto/unpack.h"

// Names

static int compare_definitions(const void *a, const void *b) {
    return strcmp(((const struct definition *)a)->name, ((const struct definition *)b)->name);
}

struct definition *body_find(const struct body *body, const char *name) {
    return bsearch(&(struct definition){name}, body->definitions, body->definition_count,
                   sizeof(struct definition), compare_definitions);
}

// An empty name marks what is omitted.
static void define(struct body *body, struct definition definition) {
    if (*definition.name) body->definitions[body->definition_count++] = definition;
}

// Only an input and its initializer may share a name.
static bool merge(struct definition *kept, const struct definition *other) {
    bool stored = kept->dense || kept->sparse, other_stored = other->dense || other->sparse;
    if (kept->producer || other->producer || (kept->input && other->input) ||
        (stored && other_stored))
        return false;
    if (other_stored) *kept = *other;
    kept->input = true;
    return true;
}

static bool index_definitions(struct reader *reader, struct body *body) {
    for (const struct step *step = body->steps; step < body->steps + body->step_count; step++)
        for (size_t i = 0; i < step->node->n_outputs; i++)
            define(body, (struct definition){step->node->outputs[i], .producer = step});
    struct definition *all = body->definitions;
    qsort(all, body->definition_count, sizeof *all, compare_definitions);
    size_t count = 0;
    for (size_t i = 0; i < body->definition_count; i++) {
        if (count == 0 || strcmp(all[count - 1].name, all[i].name) != 0) all[count++] = all[i];
        else if (!merge(&all[count - 1], &all[i]))
            return reader_fail(reader, CLD_INVALID, "\"%s\" is defined twice", all[i].name);
    }
    body->definition_count = count;
    return true;
}

// Steps

static struct body *unpack_subgraph(struct reader *reader, const Onnx__Node *node,
                                    const Onnx__Attribute *attribute) {
    if (!reader_enter_subgraph(reader)) return NULL;
    Onnx__Graph *graph =
        message_unpack(&onnx__graph__descriptor, attribute->graph.data, attribute->graph.len);
    if (!graph)
        reader_fail(reader, CLD_INVALID, "%s \"%s\": its graph \"%s\" is damaged", node->op,
                    node->name, attribute->name);
    struct body *body = graph ? body_of_graph(reader, graph) : NULL;
    if (body) body->owns_graph = true;
    else message_free(graph);
    reader->subgraph_depth--;
    return body;
}

static bool add_step(struct reader *reader, struct body *body, const Onnx__Node *node) {
    struct body **subgraphs = reader_allocate(reader, node->n_attributes, sizeof(struct body *));
    if (!subgraphs) return false;
    body->steps[body->step_count++] = (struct step){node, subgraphs};
    for (size_t i = 0; i < node->n_attributes; i++) {
        if (!node->attributes[i]->has_graph) continue;
        subgraphs[i] = unpack_subgraph(reader, node, node->attributes[i]);
        if (!subgraphs[i]) return false;
    }
    return true;
}

// Walks over the names that a step needs: its inputs, then the captures of each of its subgraphs.
struct needs {
    const struct step *step;
    size_t input, attribute, capture;
};

static const char *next_need(struct needs *needs) {
    const Onnx__Node *node = needs->step->node;
    if (needs->input < node->n_inputs) return node->inputs[needs->input++];
    for (; needs->attribute < node->n_attributes; needs->attribute++, needs->capture = 0) {
        const struct body *subgraph = needs->step->subgraphs[needs->attribute];
        if (subgraph && needs->capture < subgraph->capture_count)
            return subgraph->captures[needs->capture++];
    }
    return NULL;
}

static void capture_if_foreign(struct body *body, const char *name) {
    if (*name && !body_find(body, name)) body->captures[body->capture_count++] = name;
}

static bool find_captures(struct reader *reader, struct body *body) {
    size_t output_count = body->graph ? body->graph->n_outputs : 0, most = output_count;
    for (size_t i = 0; i < body->step_count; i++)
        for (struct needs needs = {&body->steps[i]}; next_need(&needs);) most++;
    body->captures = reader_allocate(reader, most, sizeof(char *));
    if (!body->captures) return false;
    for (size_t i = 0; i < body->step_count; i++) {
        struct needs needs = {&body->steps[i]};
        for (const char *name; (name = next_need(&needs));) capture_if_foreign(body, name);
    }
    for (size_t i = 0; i < output_count; i++)
        capture_if_foreign(body, body->graph->outputs[i]->name);
    return true;
}

// A topological sort by a depth-first walk, which keeps the file's order where that order can run.
// The stack is on the heap, because a chain of nodes can be as long as the file.
struct walk {
    enum { UNSEEN, OPEN, PLACED } * states; // One for each step.
    struct needs *stack;
    size_t placed;
};

static bool place(struct reader *reader, struct body *body, struct walk *walk, size_t first) {
    size_t depth = 0;
    walk->stack[depth++] = (struct needs){&body->steps[first]};
    walk->states[first] = OPEN;
    while (depth) {
        struct needs *top = &walk->stack[depth - 1];
        const char *name = next_need(top);
        if (!name) {
            walk->states[top->step - body->steps] = PLACED;
            body->order[walk->placed++] = top->step;
            depth--;
            continue;
        }
        const struct definition *definition = body_find(body, name);
        if (!definition || !definition->producer) continue;
        size_t producer = (size_t)(definition->producer - body->steps);
        if (walk->states[producer] == OPEN)
            return reader_fail(reader, CLD_INVALID, "\"%s\" depends on itself", name);
        if (walk->states[producer] == PLACED) continue;
        walk->states[producer] = OPEN;
        walk->stack[depth++] = (struct needs){definition->producer};
    }
    return true;
}

static bool order_steps(struct reader *reader, struct body *body) {
    struct walk walk = {.states = reader_allocate(reader, body->step_count, sizeof *walk.states),
                        .stack = reader_allocate(reader, body->step_count, sizeof *walk.stack)};
    body->order = reader_allocate(reader, body->step_count, sizeof(struct step *));
    bool ordered = walk.states && walk.stack && body->order;
    for (size_t i = 0; ordered && i < body->step_count; i++)
        if (walk.states[i] == UNSEEN) ordered = place(reader, body, &walk, i);
    free(walk.states);
    free(walk.stack);
    return ordered;
}

// Bodies

// Leaves room for `name_count` definitions besides the outputs of the nodes.
static struct body *body_new(struct reader *reader, Onnx__Node *const *nodes, size_t node_count,
                             size_t name_count) {
    struct body *body = reader_allocate(reader, 1, sizeof *body);
    if (!body) return NULL;
    for (size_t i = 0; i < node_count; i++) name_count += nodes[i]->n_outputs;
    *body =
        (struct body){.definitions = reader_allocate(reader, name_count, sizeof(struct definition)),
                      .steps = reader_allocate(reader, node_count, sizeof(struct step))};
    bool made = body->definitions && body->steps;
    for (size_t i = 0; made && i < node_count; i++) made = add_step(reader, body, nodes[i]);
    if (made) return body;
    body_free(body);
    return NULL;
}

static struct body *finish(struct reader *reader, struct body *body) {
    if (index_definitions(reader, body) && find_captures(reader, body) && order_steps(reader, body))
        return body;
    body_free(body);
    return NULL;
}

struct body *body_of_graph(struct reader *reader, Onnx__Graph *graph) {
    struct body *body =
        body_new(reader, graph->nodes, graph->n_nodes,
                 graph->n_inputs + graph->n_initializers + graph->n_sparse_initializers);
    if (!body) return NULL;
    body->graph = graph;
    for (size_t i = 0; i < graph->n_inputs; i++)
        define(body, (struct definition){graph->inputs[i]->name, .input = true});
    for (size_t i = 0; i < graph->n_initializers; i++)
        define(body,
               (struct definition){graph->initializers[i]->name, .dense = graph->initializers[i]});
    for (size_t i = 0; i < graph->n_sparse_initializers; i++) {
        const Onnx__SparseTensor *sparse = graph->sparse_initializers[i];
        if (sparse->values)
            define(body, (struct definition){sparse->values->name, .sparse = sparse});
    }
    return finish(reader, body);
}

struct body *body_of_function(struct reader *reader, const Onnx__Function *function) {
    struct body *body = body_new(reader, function->nodes, function->n_nodes, function->n_inputs);
    if (!body) return NULL;
    for (size_t i = 0; i < function->n_inputs; i++)
        define(body, (struct definition){function->inputs[i], .input = true});
    return finish(reader, body);
}

void body_free(struct body *body) {
    if (!body) return;
    for (size_t i = 0; i < body->step_count; i++) {
        for (size_t j = 0; j < body->steps[i].node->n_attributes; j++)
            body_free(body->steps[i].subgraphs[j]);
        free(body->steps[i].subgraphs);
    }
    if (body->owns_graph) message_free(body->graph);
    free(body->steps);
    free(body->order);
    free(body->definitions);
    free(body->captures);
    free(body);
}
