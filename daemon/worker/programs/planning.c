#include "daemon/worker/programs/planning.h"

#include "proto/unpack.h"

enum { LEFT_OUT = -1 }; // As an input's rank.

void plan_key_add_input(struct text *key, const struct shape *shape) {
    int64_t rank = shape ? shape->rank : LEFT_OUT;
    text_add_bytes(key, &rank, sizeof rank);
    if (shape) text_add_bytes(key, shape->dims, rank * sizeof *shape->dims);
}

struct plan_key plan_key_unpack(struct arena *arena, const struct text *key, size_t input_count) {
    const struct shape **shapes = ARENA_NEW(arena, const struct shape *, input_count);
    const int64_t *word = (const int64_t *)key->characters;
    size_t used = 0;
    for (size_t i = 0; i < input_count; i++) {
        int64_t rank = word[used++];
        if (rank == LEFT_OUT) continue;
        struct shape *shape = ARENA_NEW(arena, struct shape, 1);
        while (shape->rank < rank) shape->dims[shape->rank++] = word[used++];
        shapes[i] = shape;
    }
    used *= sizeof *word;
    return (struct plan_key){shapes, text_string(key) + used, key->length - used};
}

bool program_plan(const struct program *program, const struct compile_options *options,
                  const struct text *key, int64_t slots, struct stage *stage, struct plan *plan,
                  const struct listing *listing, struct error *error) {
    struct graph graph = {0};
    struct plan_key given = plan_key_unpack(&graph.arena, key, program_block(program)->n_inputs);
    given.slots = slots;
    given.on_gpu = !is_cpu(options->target);
    given.checkpoints = program->checkpoints;
    bool planned = lower_stage(&graph, &program->model, &given, stage) &&
                   plan_init(plan, &graph, &stage->results, options, listing);
    if (!planned) *error = graph.error;
    else if (slots && !stage->is_last)
        planned = error_set(error, CLD_UNSUPPORTED,
                            "%s has a shape or a course that depends on data", graph.label);
    stage->call = planned && stage->call ? message_copy(&stage->call->base) : NULL;
    if (stage->loop.shapes)
        stage->loop.shapes =
            arena_duplicate(&plan->arena, stage->loop.shapes, stage->loop.shapes_size);
    stage->results = (node_list){0};
    graph_deinit(&graph);
    return planned;
}
