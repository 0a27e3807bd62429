// Every operator, given senseless operands and attributes, gives a graph or a reason. The
// sanitized build also catches any access out of bounds.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/lower.h"
#include "tests/support/check.h"

enum { TRIALS = 1500, MAX_OPERANDS = 10, MAX_LIST = 6 };

static unsigned short seed[3] = {1, 2, 3};
static struct arena arena;

static size_t below(size_t bound) { return (size_t)nrand48(seed) % bound; }
#define ONE_OF(type, ...) ((type[]){__VA_ARGS__})[below(LENGTH(((type[]){__VA_ARGS__})))]
#define KEEP(message) arena_duplicate(&arena, &(message), sizeof(message))

// Mostly plausible, so that a trial gets past the first check.
static int64_t some_integer(void) {
    if (below(6)) return ONE_OF(int64_t, 0, 1, 1, 1, 2, 2, 3, -1);
    return ONE_OF(int64_t, -2, 33, INT32_MAX, INT64_C(1) << 32, INT64_MAX, INT64_MIN);
}

static double some_real(void) { return ONE_OF(double, 0, 0.5, 1, 2, -1, 1e30, INFINITY, NAN); }

static int64_t *some_integers(size_t count) {
    int64_t *items = ARENA_NEW(&arena, int64_t, count);
    for (size_t i = 0; i < count; i++) items[i] = some_integer();
    return items;
}

// Either a short list of numbers, or zeros in a shape much like that of the other operands.
static Cld__Constant *some_constant(uint32_t value, cld_type usual_type, size_t usual_rank) {
    bool is_list = below(value == 1 ? 8 : 2) == 0;
    cld_type type = is_list ? CLD_I64 : usual_type;
    Cld__Constant constant = CLD__CONSTANT__INIT;
    constant.value = value;
    constant.type = (Cld__Type)type;
    constant.n_dims = is_list ? below(4) > 0 : below(3) ? usual_rank : below(5);
    constant.dims = ARENA_NEW(&arena, int64_t, constant.n_dims);
    size_t count = 1;
    for (size_t i = 0; i < constant.n_dims; i++) {
        constant.dims[i] = is_list ? (int64_t)below(MAX_LIST) : ONE_OF(int, 2, 2, 2, 2, 2, 1, 4, 0);
        count *= constant.dims[i];
    }
    constant.packed = true;
    constant.data.len = packed_bytes(type, count * type_size(type));
    constant.data.data =
        is_list ? (void *)some_integers(count) : arena_allocate(&arena, constant.data.len, 1);
    return KEEP(constant);
}

static Cld__Attribute *some_attribute(char *name) {
    Cld__Attribute attribute = CLD__ATTRIBUTE__INIT;
    attribute.name = name;
    if (below(5)) {
        attribute.kind = CLD__ATTRIBUTE__KIND__KIND_INTS;
        attribute.n_ints = below(2) ? 1 : below(MAX_LIST);
        attribute.ints = some_integers(attribute.n_ints);
    } else if (below(2)) {
        double real = some_real();
        attribute.kind = CLD__ATTRIBUTE__KIND__KIND_FLOATS;
        attribute.n_floats = 1;
        attribute.floats = KEEP(real);
    } else {
        char *word = ONE_OF(char *, "", "reflect", "wrap", "SAME_UPPER", "ii,...j->j", "...->");
        attribute.kind = CLD__ATTRIBUTE__KIND__KIND_STRINGS;
        attribute.n_strings = 1;
        attribute.strings = KEEP(word);
    }
    return KEEP(attribute);
}

// The node's inputs are the values from 1 on, and its outputs follow them.
static Cld__Node *some_node(const struct operator_info *info) {
    Cld__Node node = CLD__NODE__INIT;
    node.op = (char *)info->name;
    if (info->domain) node.domain = (char *)info->domain;
    node.opset = OLDEST_OPSET + below(NEWEST_OPSET);
    node.n_inputs = info->required_inputs +
                    below(MIN(info->max_inputs, MAX_OPERANDS) - info->required_inputs + 1);
    node.n_outputs = 1 + below(MIN(info->max_outputs, MAX_OPERANDS));
    node.inputs = ARENA_NEW(&arena, uint32_t, node.n_inputs + node.n_outputs);
    node.outputs = node.inputs + node.n_inputs;
    for (size_t i = 0; i < node.n_inputs + node.n_outputs; i++) node.inputs[i] = i + 1;

    char *names = arena_format(&arena, "%s", info->attributes ? info->attributes : "");
    node.attributes = ARENA_NEW(&arena, Cld__Attribute *, strlen(names));
    for (char *name; (name = strsep(&names, " "));)
        if (*name && below(3) == 0) node.attributes[node.n_attributes++] = some_attribute(name);
    return KEEP(node);
}

static Cld__Graph *some_graph(const struct operator_info *info) {
    Cld__Node *node = some_node(info);
    Cld__Port port = CLD__PORT__INIT;
    port.value = node->outputs[0];
    Cld__Port *output = KEEP(port);
    Cld__Block block = CLD__BLOCK__INIT;
    block.n_nodes = block.n_outputs = 1;
    block.nodes = KEEP(node);
    block.outputs = KEEP(output);
    Cld__Block *program = KEEP(block);

    Cld__Graph graph = CLD__GRAPH__INIT;
    graph.value_count = node->n_inputs + node->n_outputs;
    graph.n_blocks = 1;
    graph.blocks = KEEP(program);
    graph.n_constants = node->n_inputs;
    graph.constants = ARENA_NEW(&arena, Cld__Constant *, node->n_inputs);
    cld_type type = ONE_OF(cld_type, CLD_F32, CLD_F32, CLD_F16, CLD_I64, CLD_U8, CLD_BOOL);
    if (below(8) == 0) type = ONE_OF(cld_type, CLD_I4, CLD_U2, CLD_F6E2M3, CLD_F8E5M2, CLD_F8E8M0);
    size_t rank = below(6);
    for (size_t i = 0; i < node->n_inputs; i++)
        graph.constants[i] = some_constant(i + 1, type, rank);
    return KEEP(graph);
}

static void try_once(const struct operator_info *info) {
    struct model model;
    struct error error = {0};
    struct graph graph = {0};
    struct stage stage;
    assert_true(model_init(&model, some_graph(info), NULL, 0, &error));
    if (!lower_stage(&graph, &model, &(struct plan_key){0}, &stage))
        assert_true(*graph.error.message);
    graph_deinit(&graph);
    model_deinit(&model);
    arena_deinit(&arena);
}

TEST(nonsense_is_lowered_or_refused) {
    for (const struct operator_info *const *family = operator_families; *family; family++)
        for (const struct operator_info *info = *family; info->name; info++)
            for (int trial = 0; trial < TRIALS; trial++) try_once(info);
}

int main(void) { return run_tests_between(NULL, NULL); }
