#include "daemon/compiler/onnx/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/text.h"

struct model_checker {
    struct model *model;
    struct error *error;
    struct block_state {
        // A block belongs to the one attribute that has claimed it. Its values are in scope while
        // it is open, which is until its last node has been checked.
        bool claimed, open;
        uint32_t position;
    } * blocks;
    struct text missing; // The names of unknown operators, separated by spaces.
    const char *first_missing;
};

#define invalid(checker, ...) error_set((checker)->error, CLD_INVALID, __VA_ARGS__)

int word_index(const char *words, const char *word) {
    for (int index = 0; words && *words; index++) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && !memcmp(words, word, length)) return index;
        words += length + (words[length] == ' ');
    }
    return -1;
}

static const char *node_label(struct arena *arena, const Cld__Node *node, size_t position) {
    if (*node->name)
        return arena_format(arena, "%.*s \"%.*s\"", CLIPPED(node->op, 80),
                            CLIPPED(node->name, 200));
    return arena_format(arena, "%.*s #%zu", CLIPPED(node->op, 80), position);
}

static bool define(struct model_checker *checker, uint32_t id, uint32_t block, const char *by) {
    if (id == 0 || id > checker->model->graph->value_count)
        return invalid(checker, "%s defines value %" PRIu32 ", which is out of range", by, id);
    struct model_value *value = &checker->model->values[id];
    if (value->defined) return invalid(checker, "%s defines value %" PRIu32 " again", by, id);
    value->defined = true;
    value->block = block;
    return true;
}

static bool use(struct model_checker *checker, uint32_t id, const char *by) {
    struct model_value *value =
        id <= checker->model->graph->value_count ? &checker->model->values[id] : NULL;
    if (!value || !value->defined || !checker->blocks[value->block].open)
        return invalid(checker, "%s uses value %" PRIu32 ", which is not defined before it", by,
                       id);
    value->last_use = checker->blocks[value->block].position;
    return true;
}

static const Cld__Constant *constant_of(struct model_checker *checker, uint32_t id) {
    return id <= checker->model->graph->value_count ? checker->model->values[id].constant : NULL;
}

static bool check_type(struct model_checker *checker, cld_type type, size_t rank,
                       const char *what) {
    if (!type_size(type))
        return error_set(checker->error, CLD_UNSUPPORTED, "%s has the unknown element type %d",
                         what, type);
    if (rank > MAX_WIRE_RANK)
        return error_set(checker->error, CLD_UNSUPPORTED, "%s has %zu dimensions; the limit is %d",
                         what, rank, MAX_WIRE_RANK);
    return true;
}

static bool is_packed(const Cld__Constant *constant) {
    return constant->packed && type_bits(constant->type) < 8;
}

static bool check_constant(struct model_checker *checker, const Cld__Constant *constant,
                           const struct blob *blobs, size_t blob_count) {
    const char *what = arena_format(&checker->model->arena, "constant %" PRIu32, constant->value);
    size_t size;
    if (!define(checker, constant->value, 0, what) ||
        !check_type(checker, constant->type, constant->n_dims, what))
        return false;
    if (!tensor_bytes(constant->type, constant->n_dims, constant->dims, &size))
        return invalid(checker, "%s has a negative or too large shape", what);

    struct model_value *value = &checker->model->values[constant->value];
    if (is_packed(constant)) size = packed_bytes(constant->type, size);
    checker->model->weight_bytes += size;
    value->size = size;
    value->constant = constant;
    value->bytes = constant->data.data;
    if (!constant->blob)
        return constant->data.len == size ||
               invalid(checker, "%s has %zu bytes, and needs %zu", what, constant->data.len, size);
    const struct blob *blob = constant->blob <= blob_count ? &blobs[constant->blob - 1] : NULL;
    if (!blob || constant->offset > blob->size || size > blob->size - constant->offset)
        return invalid(checker, "%s lies outside the memory that came with the graph", what);
    value->bytes = size ? blob->bytes + constant->offset : NULL;
    return true;
}

static int compare_ports(const void *a, const void *b) {
    return strcmp((*(Cld__Port *const *)a)->name, (*(Cld__Port *const *)b)->name);
}

// A name may be repeated for the same value, as when a model lists an output twice.
static bool check_names(struct model_checker *checker, Cld__Port **ports, size_t count,
                        const char *kind) {
    if (count > MAX_PORTS) return invalid(checker, "the graph has over %d %ss", MAX_PORTS, kind);
    ports = arena_duplicate(&checker->model->arena, ports, count * sizeof(Cld__Port *));
    qsort(ports, count, sizeof(Cld__Port *), compare_ports);
    for (size_t i = 1; i < count; i++)
        if (!compare_ports(&ports[i - 1], &ports[i]) && ports[i - 1]->value != ports[i]->value)
            return invalid(checker, "two %ss are named \"%s\"", kind, ports[i]->name);
    return true;
}

static bool check_input(struct model_checker *checker, const Cld__Port *port) {
    const char *what =
        arena_format(&checker->model->arena, "input \"%.*s\"", CLIPPED(port->name, 200));
    if (!check_type(checker, port->type, port->n_dims, what)) return false;
    if (port->n_dim_names && port->n_dim_names != port->n_dims)
        return invalid(checker, "%s names only some of its dimensions", what);
    for (size_t i = 0; i < port->n_dims; i++)
        if (port->dims[i] < CLD_ANY) return invalid(checker, "%s has a negative dimension", what);
    const Cld__Constant *fallback = constant_of(checker, port->default_value);
    if (port->default_value && (!fallback || fallback->type != port->type))
        return invalid(checker, "the default of %s is not a constant of its type", what);
    return true;
}

static bool check_block(struct model_checker *checker, uint32_t index, int depth);

static bool check_attribute(struct model_checker *checker, const Cld__Attribute *attribute,
                            uint32_t block, int depth, const char *label) {
    if (attribute->kind == CLD__ATTRIBUTE__KIND__KIND_TENSOR &&
        !constant_of(checker, attribute->tensor))
        return invalid(checker, "%s: attribute \"%s\" is not a constant", label, attribute->name);
    if (attribute->kind != CLD__ATTRIBUTE__KIND__KIND_BLOCK) return true;
    if (attribute->block <= block || attribute->block >= checker->model->graph->n_blocks ||
        checker->blocks[attribute->block].claimed)
        return invalid(checker, "%s: attribute \"%s\" names no block of its own", label,
                       attribute->name);
    if (depth == MAX_BLOCK_NESTING)
        return invalid(checker, "%s: graphs nest over %d deep", label, MAX_BLOCK_NESTING);
    return check_block(checker, attribute->block, depth + 1);
}

#define ON_THE_CPU "; cld-exec runs such a model, and leaves those nodes to ONNX Runtime on the CPU"
#define lacks(checker, format, ...)                                                                \
    error_set((checker)->error, CLD_UNSUPPORTED, format ON_THE_CPU, __VA_ARGS__)

static bool is_turned_off(const Cld__Attribute *attribute) {
    if (attribute->kind == CLD__ATTRIBUTE__KIND__KIND_STRINGS)
        return attribute->n_strings == 1 && !strcmp(attribute->strings[0], "NONE");
    return attribute->kind == CLD__ATTRIBUTE__KIND__KIND_INTS && attribute->n_ints == 1 &&
           attribute->ints[0] == 0;
}

static bool check_attribute_names(struct model_checker *checker, const Cld__Node *node,
                                  const struct operator_info *info, const char *label) {
    for (size_t i = 0; i < node->n_attributes; i++) {
        const char *name = node->attributes[i]->name;
        if (word_index(info->attributes, name) >= 0) continue;
        if (word_index(info->lacking_attributes, name) < 0)
            return lacks(checker, "%s: attribute \"%.*s\" is not known", label, CLIPPED(name, 80));
        if (!is_turned_off(node->attributes[i]))
            return lacks(checker, "%s: attribute \"%s\" is not supported", label, name);
    }
    return true;
}

static bool check_further_inputs(struct model_checker *checker, const Cld__Node *node,
                                 const struct operator_info *info, const char *label) {
    const char *names = info->lacking_inputs ? info->lacking_inputs : "";
    for (size_t i = (size_t)info->max_inputs; i < node->n_inputs; i++) {
        int length = (int)strcspn(names, " ");
        if (!length)
            return invalid(checker, "%s: it takes at most %zu inputs, not %zu", label, i,
                           node->n_inputs);
        if (node->inputs[i])
            return lacks(checker, "%s: input \"%.*s\" is not supported", label, length, names);
        names += length + (names[length] == ' ');
    }
    return true;
}

static bool check_signature(struct model_checker *checker, const Cld__Node *node,
                            const struct operator_info *info, const char *label) {
    if (node->opset < OLDEST_OPSET || node->opset > NEWEST_OPSET)
        return lacks(checker, "%s: opset %" PRIu32 " is not supported; cld knows %d to %d", label,
                     node->opset, OLDEST_OPSET, NEWEST_OPSET);
    if (!check_further_inputs(checker, node, info, label)) return false;
    for (size_t i = 0; i < (size_t)info->required_inputs; i++)
        if (i >= node->n_inputs || !node->inputs[i])
            return invalid(checker, "%s: input %zu is missing", label, i);
    if (node->n_outputs == 0 || node->n_outputs > (size_t)info->max_outputs)
        return invalid(checker, "%s: it cannot have %zu outputs", label, node->n_outputs);
    return check_attribute_names(checker, node, info, label);
}

static void note_missing(struct model_checker *checker, const Cld__Node *node, const char *label) {
    // The list of names leaves room in the message for the label and the remedy.
    if (checker->missing.length > sizeof checker->error->message / 3) return;
    const char *name = arena_format(&checker->model->arena, "%.*s%s%.*s", CLIPPED(node->domain, 80),
                                    *node->domain ? "." : "", CLIPPED(node->op, 80));
    if (word_index(text_string(&checker->missing), name) >= 0) return;
    text_add(&checker->missing, "%s%s", checker->first_missing ? " " : "", name);
    if (!checker->first_missing) checker->first_missing = label;
}

static bool check_node(struct model_checker *checker, uint32_t block, uint32_t position,
                       int depth) {
    struct model *model = checker->model;
    const Cld__Node *node = model->graph->blocks[block]->nodes[position];
    const char *label = node_label(&model->arena, node, position);
    const struct operator_info *info = operator_find(node->domain, node->op);
    if (!strcmp(node->domain, CONTRIB_DOMAIN ".nchwc"))
        return error_set(checker->error, CLD_UNSUPPORTED,
                         "%s: ONNX Runtime saved this model with nchwc operators, which suit one "
                         "kind of processor; use the original .onnx file",
                         label);
    model->node_count++;
    model->operators[block][position] = info;
    model->labels[block][position] = label;
    if (!info) note_missing(checker, node, label);
    else if (!checker->first_missing && !check_signature(checker, node, info, label)) return false;

    for (size_t i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] && !use(checker, node->inputs[i], label)) return false;
    for (size_t i = 1; info && info->differentiates && i < node->n_inputs; i++)
        model->has_gradients = model->values[node->inputs[i]].needs_gradient = true;
    for (size_t i = 0; i < node->n_attributes; i++)
        if (!check_attribute(checker, node->attributes[i], block, depth, label)) return false;
    for (size_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] && !define(checker, node->outputs[i], block, label)) return false;
    return true;
}

static bool check_block(struct model_checker *checker, uint32_t index, int depth) {
    struct model *model = checker->model;
    const Cld__Block *block = model->graph->blocks[index];
    struct block_state *state = &checker->blocks[index];
    state->claimed = state->open = true;
    model->labels[index] = ARENA_NEW(&model->arena, const char *, block->n_nodes);
    model->operators[index] =
        ARENA_NEW(&model->arena, const struct operator_info *, block->n_nodes);
    for (size_t i = 0; i < block->n_inputs; i++)
        if (!define(checker, block->inputs[i]->value, index, "an input")) return false;
    for (; state->position < block->n_nodes; state->position++)
        if (!check_node(checker, index, state->position, depth)) return false;
    for (size_t i = 0; i < block->n_outputs; i++) {
        const Cld__Port *port = block->outputs[i];
        if (!use(checker, port->value,
                 arena_format(&model->arena, "output \"%.*s\"", CLIPPED(port->name, 200))))
            return false;
    }
    state->open = false;
    return true;
}

static bool check_program(struct model_checker *checker) {
    const Cld__Block *program = checker->model->graph->blocks[0];
    if (program->n_outputs == 0) return invalid(checker, "the graph has no outputs");
    for (size_t i = 0; i < program->n_inputs; i++)
        if (!check_input(checker, program->inputs[i])) return false;
    if (!check_names(checker, program->inputs, program->n_inputs, "input") ||
        !check_names(checker, program->outputs, program->n_outputs, "output") ||
        !check_block(checker, 0, 0))
        return false;
    return !checker->first_missing || lacks(checker, "unsupported operators: %s (first at %s)",
                                            text_string(&checker->missing), checker->first_missing);
}

bool model_init(struct model *model, const Cld__Graph *graph, const struct blob *blobs,
                size_t blob_count, struct error *error) {
    *model = (struct model){graph};
    struct model_checker checker = {model, error};
    if (!graph || graph->n_blocks == 0) return invalid(&checker, "the graph is empty");
    if (graph->value_count > MAX_VALUES)
        return error_set(error, CLD_OVER_QUOTA, "the graph has over %d values", MAX_VALUES);
    model->values = ARENA_NEW(&model->arena, struct model_value, graph->value_count + 1);
    model->labels = ARENA_NEW(&model->arena, const char **, graph->n_blocks);
    model->operators = ARENA_NEW(&model->arena, const struct operator_info **, graph->n_blocks);
    checker.blocks = ARENA_NEW(&model->arena, struct block_state, graph->n_blocks);

    for (size_t i = 0; i < graph->n_constants; i++)
        if (!check_constant(&checker, graph->constants[i], blobs, blob_count)) return false;
    bool valid = check_program(&checker);
    text_deinit(&checker.missing);
    return valid;
}

void model_hash(struct model *model, struct digest *digest) {
    for (size_t i = 0; i < model->graph->n_constants; i++) {
        const Cld__Constant *constant = model->graph->constants[i];
        struct model_value *value = &model->values[constant->value];
        digest_add(&value->digest, value->bytes, value->size);
        digest_add(digest, &value->digest, sizeof value->digest);
    }
}

void model_deinit(struct model *model) { arena_deinit(&model->arena); }

tensor constant_tensor(struct graph *graph, const struct model_value *value) {
    const Cld__Constant *constant = value->constant;
    struct shape shape = {(int)constant->n_dims};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = constant->dims[i];
    if (!is_packed(constant))
        return graph_weight(graph, constant->value, constant->type, shape, value->bytes,
                            &value->digest);
    tensor bytes = graph_weight(graph, constant->value, CLD_U8, SHAPE((int64_t)value->size),
                                value->bytes, &value->digest);
    return unpack_codes(bytes, constant->type, shape);
}
