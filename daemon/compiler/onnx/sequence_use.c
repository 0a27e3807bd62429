#include "daemon/compiler/onnx/sequence_use.h"

#include <string.h>

#include "daemon/compiler/onnx/lower.h"

// A walk back from a body's output to its input. Branches can multiply the paths.
struct walk {
    const struct model *model;
    size_t steps_left;
};

static const Cld__Block *block_of(const struct walk *walk, const Cld__Node *node,
                                  const char *name) {
    for (size_t i = 0; i < node->n_attributes; i++) {
        const Cld__Attribute *attribute = node->attributes[i];
        if (attribute->kind == CLD__ATTRIBUTE__KIND__KIND_BLOCK && !strcmp(attribute->name, name))
            return walk->model->graph->blocks[attribute->block];
    }
    return NULL;
}

// Sets the number of the output too. NULL if no operator makes the value.
static const Cld__Node *producer_of(struct walk *walk, uint32_t value, size_t *output) {
    const Cld__Block *block = walk->model->graph->blocks[walk->model->values[value].block];
    for (size_t n = 0; value && n < block->n_nodes && walk->steps_left; n++, walk->steps_left--)
        for (*output = 0; *output < block->nodes[n]->n_outputs; ++*output)
            if (block->nodes[n]->outputs[*output] == value) return block->nodes[n];
    return NULL;
}

static enum sequence_use use_between(struct walk *walk, uint32_t first, uint32_t last);

static enum sequence_use use_in_body(struct walk *walk, const Cld__Block *body, size_t carried) {
    if (!body || 2 + carried >= body->n_inputs || 1 + carried >= body->n_outputs)
        return SEQUENCE_REPLACED;
    return use_between(walk, body->inputs[2 + carried]->value, body->outputs[1 + carried]->value);
}

static enum sequence_use use_in_branch(struct walk *walk, uint32_t first, const Cld__Block *branch,
                                       size_t output) {
    if (!branch || output >= branch->n_outputs) return SEQUENCE_REPLACED;
    return use_between(walk, first, branch->outputs[output]->value);
}

static enum sequence_use either(enum sequence_use a, enum sequence_use b) { return MAX(a, b); }

// How the value `last` comes from the value `first`.
static enum sequence_use use_between(struct walk *walk, uint32_t first, uint32_t last) {
    enum { BRANCH_STEPS = 1 << 14 }; // This bounds the depth of the recursion.
    enum sequence_use use = SEQUENCE_KEPT;
    while (last != first) {
        size_t output;
        const Cld__Node *node = producer_of(walk, last, &output);
        if (!node) return SEQUENCE_REPLACED;
        walk->steps_left -= MIN(walk->steps_left, 1);
        if (!strcmp(node->op, "Identity")) {
            last = node->inputs[0];
        } else if (!strcmp(node->op, "SequenceInsert") &&
                   (node->n_inputs < 3 || !node->inputs[2])) {
            use = either(use, SEQUENCE_EXTENDED);
            last = node->inputs[0];
        } else if (!strcmp(node->op, "Loop") && 2 + output < node->n_inputs) {
            use = either(use, use_in_body(walk, block_of(walk, node, "body"), output));
            last = node->inputs[2 + output];
        } else if (!strcmp(node->op, "If")) {
            walk->steps_left -= MIN(walk->steps_left, BRANCH_STEPS);
            use = either(use,
                         use_in_branch(walk, first, block_of(walk, node, "then_branch"), output));
            return either(use,
                          use_in_branch(walk, first, block_of(walk, node, "else_branch"), output));
        } else {
            return SEQUENCE_REPLACED;
        }
    }
    return use;
}

enum sequence_use sequence_use_in(struct lowering *lowering, const Cld__Block *body,
                                  size_t carried) {
    enum { MOST_STEPS = 1 << 20 };
    struct walk walk = {lowering->model, MOST_STEPS};
    enum sequence_use use = use_in_body(&walk, body, carried);
    lowering_count_work(lowering, (MOST_STEPS - walk.steps_left) / 256); // Steps are quick.
    return use;
}
