#include "daemon/worker/programs/planning.h"

#include <string.h>

#include "proto/unpack.h"

// What comes before an input's dimensions.
struct input_head {
    int32_t rank;
    axis_set padded_axes;
};

enum { LEFT_OUT = -1 }; // As an input's rank.

void plan_key_add_padded_input(struct text *key, const struct shape *shape, axis_set padded_axes) {
    struct input_head head = {shape ? shape->rank : LEFT_OUT, padded_axes};
    text_add_bytes(key, &head, sizeof head);
    if (shape) text_add_bytes(key, shape->dims, shape->rank * sizeof *shape->dims);
}

void plan_key_add_input(struct text *key, const struct shape *shape) {
    plan_key_add_padded_input(key, shape, 0);
}

struct plan_key plan_key_unpack(struct arena *arena, const struct text *key, size_t input_count) {
    const struct shape **shapes = ARENA_NEW(arena, const struct shape *, input_count);
    const int64_t *word = (const int64_t *)key->characters;
    axis_set *padded_axes = ARENA_NEW(arena, axis_set, input_count), any_padded = 0;
    size_t used = 0;
    for (size_t i = 0; i < input_count; i++) {
        struct input_head head;
        memcpy(&head, &word[used++], sizeof head);
        if (head.rank == LEFT_OUT) continue;
        any_padded |= padded_axes[i] = head.padded_axes;
        struct shape *shape = ARENA_NEW(arena, struct shape, 1);
        while (shape->rank < head.rank) shape->dims[shape->rank++] = word[used++];
        shapes[i] = shape;
    }
    used *= sizeof *word;
    return (struct plan_key){shapes, text_string(key) + used, key->length - used,
                             .padded_axes = any_padded ? padded_axes : NULL};
}

bool program_plan(const struct program *program, const struct compile_options *options,
                  const struct text *key, int64_t slots, struct stage *stage, struct plan *plan,
                  const struct listing *listing, struct error *error) {
    struct graph graph = {0};
    struct plan_key given = plan_key_unpack(&graph.arena, key, program_block(program)->n_inputs);
    given.slots = slots;
    given.on_gpu = !is_cpu(options->target);
    given.lacks_recurrence = options->target->rejected & RECURRENCE_USE;
    graph.quantizes_coarsely = given.on_gpu && options->precision == CLD_PRECISION_F16;
    given.checkpoints = program->checkpoints;
    given.flag = &program->decoder_cache.flag;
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
    if (stage->padded_axes)
        stage->padded_axes = arena_duplicate(&plan->arena, stage->padded_axes,
                                             stage->results.count * sizeof *stage->padded_axes);
    stage->results = (node_list){0};
    graph_deinit(&graph);
    return planned;
}
