// A lowering that resumes from a checkpoint gives the same stage as one from the start, for less.
#include "daemon/compiler/compile.h"
#include "daemon/compiler/onnx/checkpoints.h"
#include "daemon/compiler/onnx/lower.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

enum { LAYERS = 20, MOST_INPUTS = 2 };

static struct arena arena;
static LIST(Cld__Node *) nodes;
static uint32_t value_count;

#define KEEP(value) ((__typeof__(value) *)arena_duplicate(&arena, &(value), sizeof(value)))

static uint32_t add_node(const char *op, uint32_t a, uint32_t b) {
    Cld__Node node = CLD__NODE__INIT;
    uint32_t inputs[MOST_INPUTS] = {a, b}, output = ++value_count;
    node.op = (char *)op;
    node.opset = 20;
    node.n_inputs = b ? 2 : 1;
    node.inputs = arena_duplicate(&arena, inputs, sizeof inputs);
    node.n_outputs = 1;
    node.outputs = KEEP(output);
    LIST_ADD(&arena, nodes, KEEP(node));
    return output;
}

static Cld__Port **port_of(uint32_t value) {
    Cld__Port port = CLD__PORT__INIT;
    port.value = value;
    port.type = CLD__TYPE__TYPE_F16;
    port.unranked = true;
    Cld__Port *kept = KEEP(port);
    return KEEP(kept);
}

// Each layer has a readback. A view, a softmax, an unrounded sum, a folded shape and random numbers
// live across it.
static Cld__Graph *layered_graph(void) {
    uint32_t x = value_count = 1;
    for (int layer = 0; layer < LAYERS; layer++) {
        uint32_t weights = add_node("Softmax", add_node("MatMul", x, x), 0);
        uint32_t turned = add_node("Transpose", x, 0), total = add_node("ReduceSum", x, 0);
        uint32_t shape = add_node("Shape", x, 0), noise = add_node("RandomNormalLike", x, 0);
        uint32_t found = add_node("Transpose", add_node("NonZero", x, 0), 0);
        x = add_node("Reshape", add_node("MatMul", weights, turned), shape);
        x = add_node("Add", add_node("Div", x, total), noise);
        x = add_node("Mul", x, add_node("ReduceMax", add_node("GatherND", x, found), 0));
    }
    Cld__Block block = CLD__BLOCK__INIT;
    block.n_inputs = block.n_outputs = 1;
    block.inputs = port_of(1);
    block.outputs = port_of(x);
    block.n_nodes = nodes.count;
    block.nodes = nodes.items;
    Cld__Block *program = KEEP(block);
    Cld__Graph graph = CLD__GRAPH__INIT;
    graph.value_count = value_count;
    graph.n_blocks = 1;
    graph.blocks = KEEP(program);
    return KEEP(graph);
}

// Prints the stage's plan with all its arguments, and returns the number of nodes lowered.
static uint32_t plan_stage(const struct model *model, const struct plan_key *key,
                           struct stage *stage, struct text *text) {
    struct graph graph = {0};
    struct plan plan;
    if (!lower_stage(&graph, model, key, stage)) fail_msg("%s", graph.error.message);
    uint32_t lowered = graph.node_count;
    assert_true(plan_init(&plan, &graph, &stage->results, &(struct compile_options){&cpu}, NULL));
    plan_print(text, &plan);
    plan_print_kernels(text, &plan);
    for (size_t n = 0; n < plan.launches.count; n++)
        for (size_t i = 0; i < plan.launches.items[n].arguments.count; i++)
            text_add(text, " %lld", (long long)plan.launches.items[n].arguments.items[i].value);
    text_add(text, "Reads back %zu", stage->readback);
    plan_deinit(&plan);
    graph_deinit(&graph);
    return lowered;
}

// A job on its way through the stages.
struct walk {
    struct shape shape;
    struct text readbacks;
    int64_t found; // What its readbacks say.
    struct stage stage;
    uint32_t from_start, resumed; // Nodes lowered.
};

static void take_stage(struct walk *walk, const struct model *model,
                       struct checkpoints *checkpoints) {
    const struct shape *shapes[] = {&walk->shape};
    struct plan_key key = {shapes, text_string(&walk->readbacks), walk->readbacks.length};
    struct text expected = {0}, actual = {0};
    walk->from_start += plan_stage(model, &key, &walk->stage, &expected);
    key.checkpoints = checkpoints;
    walk->resumed += plan_stage(model, &key, &walk->stage, &actual);
    assert_string_equal(text_string(&actual), text_string(&expected));
    text_add_bytes(&walk->readbacks, &walk->found, sizeof walk->found);
    text_deinit(&expected);
    text_deinit(&actual);
}

TEST(jobs_that_take_turns_each_resume_from_their_own_checkpoint) {
    struct model model;
    struct checkpoints checkpoints = {0};
    assert_true(model_init(&model, layered_graph(), NULL, 0, &(struct error){0}));
    struct walk walks[] = {
        {SHAPE(9, 9), .found = 5}, {SHAPE(9, 9), .found = 70}, {SHAPE(7, 7), .found = 5}};
    while (!walks->stage.is_last)
        for (size_t i = 0; i < LENGTH(walks); i++) take_stage(&walks[i], &model, &checkpoints);
    for (size_t i = 0; i < LENGTH(walks); i++) {
        assert_int_equal(walks[i].readbacks.length, (LAYERS + 1) * sizeof(int64_t));
        assert_true(walks[i].resumed < walks[i].from_start / 3);
        text_deinit(&walks[i].readbacks);
    }
    checkpoints_deinit(&checkpoints);
    model_deinit(&model);
    arena_deinit(&arena);
}

int main(void) { return run_tests_between(NULL, NULL); }
