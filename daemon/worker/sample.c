#include "daemon/worker/sample.h"

#include <assert.h>
#include <stdlib.h>

struct draft {
    struct graph graph;
    struct node *(*formula)(struct graph *graph, const void *context);
    const void *context;
    node_list results;
};

static void build(void *context) {
    struct draft *draft = context;
    struct node *result = draft->formula(&draft->graph, draft->context);
    result->is_result = true;
    LIST_ADD(&draft->graph.arena, draft->results, result);
}

// As f16 these lie between 1/8 and 1/4, with either sign. They are finite in every other type too.
static struct place made_up(struct device *device, size_t size, struct error *error) {
    struct place place = {memory_new(device, size, error)};
    if (error->status) return place;
    uint16_t *words = allocate(CEIL_DIV(size, 2), sizeof *words);
    uint32_t state = (uint32_t)size;
    for (size_t i = 0; i < CEIL_DIV(size, 2); i++) {
        state = state * 1664525 + 1013904223;
        words[i] = 0x3000 | (state >> 16 & 0x83FF);
    }
    queue_write(device_side_queue(device), place, words, size, error);
    queue_finish(device_side_queue(device), error);
    free(words);
    return place;
}

void sample_init(struct sample *sample, struct device *device,
                 struct node *(*formula)(struct graph *graph, const void *context),
                 const void *context, const struct compile_options *options, struct error *error) {
    *sample = (struct sample){device, .constants = constants_new()};
    struct draft draft = {.formula = formula, .context = context};
    struct plan plan = {0};
    if (graph_attempt(&draft.graph, build, &draft) &&
        plan_init(&plan, &draft.graph, &draft.results, options, NULL))
        sample->executable = executable_new(device, &plan, sample->constants, NULL, error);
    else *error = draft.graph.error;
    graph_deinit(&draft.graph);
    plan_deinit(&plan);
    if (!sample->executable) return;

    const struct plan *made = &sample->executable->plan;
    for (size_t i = 0; i < made->buffers.count; i++) {
        const struct buffer *buffer = &made->buffers.items[i];
        if (buffer->space != SPACE_VALUE) continue;
        assert(buffer->index < MAX_SAMPLE_VALUES);
        sample->inputs[buffer->index] = made_up(device, buffer->size, error);
    }
    sample->result.memory = memory_new(device, made->results.items[0].size, error);
    sample->scratch.memory = memory_new(device, made->scratch_size, error);
}

void sample_deinit(struct sample *sample) {
    for (size_t i = 0; i < MAX_SAMPLE_VALUES; i++) memory_free(sample->inputs[i].memory);
    memory_free(sample->result.memory);
    memory_free(sample->scratch.memory);
    executable_free(sample->executable);
    constants_free(sample->constants);
}

double sample_run(struct sample *sample, struct error *error) {
    if (error->status) return 0;
    struct queue *queue = device_side_queue(sample->device);
    struct bindings bindings = {sample->inputs, &sample->result, sample->scratch,
                                .lane = SIDE_LANE};
    const launch_list *launches = &sample->executable->plan.launches;
    // Markers also span the several kernels of a call to CLBlast.
    struct event *before = queue_mark(queue, error);
    for (size_t n = 0; n < launches->count; n++)
        executable_launch(sample->executable, n, whole_launch(&launches->items[n]), &bindings, NULL,
                          error);
    struct event *after = queue_mark(queue, error);
    queue_finish(queue, error);
    uint64_t start = 0, end = 0, unused;
    if (before) event_times(before, &unused, &start);
    if (after) event_times(after, &unused, &end);
    return (double)(end - start) * 1e-9;
}

void *sample_result(struct sample *sample, struct error *error) {
    if (error->status) return NULL;
    size_t size = sample->executable->plan.results.items[0].size;
    void *bytes = allocate(size, 1);
    queue_read(device_side_queue(sample->device), bytes, sample->result, size, error);
    queue_finish(device_side_queue(sample->device), error);
    return bytes;
}
