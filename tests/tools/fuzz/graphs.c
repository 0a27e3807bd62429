// An input is a Load message. It goes through the whole compiler, as far as the kernels' text.
// The validator runs after each pass, and must never find fault.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/compiler/compile.h"
#include "daemon/compiler/onnx/buckets/bucket.h"
#include "daemon/compiler/onnx/checkpoints.h"
#include "daemon/compiler/onnx/shape_inference.h"
#include "daemon/worker/programs/padding.h"
#include "proto/unpack.h"
#include "tests/support/targets.h"
#include "tests/tools/fuzz/target.h"

enum { MOST_STAGES = 3, OPEN_SIZE = 3 };

static const struct target *const targets[] = {&cpu, &portable_gpu, &hopper};

// NULL if a job could not give such inputs.
static const struct shape **shapes_for(struct arena *arena, const Cld__Block *program) {
    const struct shape **shapes = ARENA_NEW(arena, const struct shape *, program->n_inputs);
    for (size_t i = 0, size; i < program->n_inputs; i++) {
        const Cld__Port *port = program->inputs[i];
        struct shape *shape = ARENA_NEW(arena, struct shape, 1);
        for (size_t d = 0; d < port->n_dims; d++)
            shape->dims[shape->rank++] = port->dims[d] == CLD_ANY ? OPEN_SIZE : port->dims[d];
        if (!tensor_bytes(port->type, port->n_dims, shape->dims, &size)) return NULL;
        shapes[i] = shape;
    }
    return shapes;
}

// The answers are whatever bytes the message has in a field that nothing else here reads.
static void answer(struct text *answers, const struct stage *stage, const Cld__Load *load) {
    uint8_t *bytes = allocate(stage->readback_size, 1);
    for (size_t i = 0; load->digest.len && i < stage->readback_size; i++)
        bytes[i] = load->digest.data[i % load->digest.len];
    plan_key_advance(answers, stage, bytes);
    free(bytes);
}

// Returns whether a stage follows, and then advances `answers`.
static bool plan_stage(const struct model *model, const Cld__Load *load,
                       const struct plan_key *given, struct text *answers) {
    struct compile_options options = {
        targets[load->device % LENGTH(targets)], load->precision == CLD__PRECISION__PRECISION_F16,
        load->matmul == CLD__MATMUL__MATMUL_CLBLAST ? CLD_MATMUL_CLBLAST : CLD_MATMUL_NATIVE};
    struct graph graph = {0};
    struct stage stage;
    struct plan plan = {0};
    struct text text = {0};
    struct listing listing = {&text, &passes[load->handle % pass_count]};
    bool planned = lower_stage(&graph, model, given, &stage) &&
                   plan_init(&plan, &graph, &stage.results, &options, &listing);
    assert(planned || *graph.error.message);
    if (graph.error.status == CLD_INTERNAL) {
        fprintf(stderr, "%s\n", graph.error.message);
        abort();
    }
    if (planned) plan_print(&text, &plan);
    bool goes_on = planned && !stage.is_last && answers;
    if (goes_on) answer(answers, &stage, load);
    text_deinit(&text);
    plan_deinit(&plan);
    graph_deinit(&graph);
    return goes_on;
}

static void plan_stages(const struct model *model, const Cld__Load *load,
                        const struct shape **shapes) {
    struct text answers = {0};
    struct checkpoints checkpoints = {0};
    for (int stage = 0; stage < MOST_STAGES; stage++) {
        struct plan_key given = {shapes, text_string(&answers), answers.length,
                                 .checkpoints = &checkpoints};
        if (!plan_stage(model, load, &given, &answers)) break;
    }
    checkpoints_deinit(&checkpoints);
    text_deinit(&answers);
}

// Each input's last open axis grows, unless it is the first: with the cache, or as its mask does.
static void plan_bucket(struct model *model, const Cld__Load *load, const struct shape **shapes) {
    struct decoder_cache cache = find_decoder_cache(model);
    if (!cache.axis || (cache.flag.exists && shape_count(shapes[cache.flag.input]) != 1)) return;
    const Cld__Block *program = load->graph->blocks[0];
    axis_set *axes = ARENA_NEW(&model->arena, axis_set, program->n_inputs);
    for (size_t i = 0, size; i < program->n_inputs; i++) {
        const Cld__Port *port = program->inputs[i];
        int axis = (int)port->n_dims - 1;
        while (axis > 0 && port->dims[axis] != CLD_ANY) axis--;
        if (axis <= 0) continue;
        struct shape *shape = arena_duplicate(&model->arena, shapes[i], sizeof *shape);
        shape->dims[axis] = BUCKET_SIZE - (axis == cache.axis);
        if (!tensor_bytes(port->type, port->n_dims, shape->dims, &size)) return;
        shapes[i] = shape;
        axes[i] = AXIS(axis);
    }
    plan_stage(model, load, &(struct plan_key){shapes, .padded_axes = axes, .flag = &cache.flag},
               NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char zeros[4096];
    Cld__Load *load = message_unpack(&cld__load__descriptor, bytes, size);
    if (!load) return 0;
    struct model model;
    struct batching batching;
    struct error error = {0};
    if (model_init(&model, load->graph, &(struct blob){zeros, sizeof zeros}, 1, &error)) {
        model_hash(&model, &(struct digest){0});
        const struct shape **shapes = shapes_for(&model.arena, load->graph->blocks[0]);
        if (batching_init(&batching, &model, load, &error) && model_infer_shapes(&model, &error) &&
            shapes) {
            plan_stages(&model, load, shapes);
            plan_stage(&model, load, &(struct plan_key){shapes, .slots = OPEN_SIZE}, NULL);
            plan_bucket(&model, load, shapes);
            model_try_ranks(&model, &error);
        }
    }
    assert(!error.status || *error.message);
    model_deinit(&model);
    message_free(load);
    return 0;
}
