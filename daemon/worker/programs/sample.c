#include "daemon/worker/programs/sample.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/compiler/compile.h"

struct sample_graph {
    struct graph graph;
    sample_formula *formula;
    const void *context;
    node_list results;
};

static void build(void *context) {
    struct sample_graph *draft = context;
    draft->formula(&draft->graph, draft->context, &draft->results);
    for (size_t i = 0; i < draft->results.count; i++) draft->results.items[i]->is_result = true;
}

// Read as f16, the numbers lie between 1/8 and 1/4, with either sign. They are finite in every
// other type too. A large input repeats its start, since a copy on the device is far quicker than
// an upload.
static struct place synthetic_input(struct side_stream *side_stream, size_t size,
                                    struct error *error) {
    enum { DISTINCT_WORDS = 1 << 18 };
    struct memory *memory = memory_new(side_stream->worker->device, size, error);
    uint16_t *words = allocate(DISTINCT_WORDS, sizeof *words);
    uint32_t state = (uint32_t)size;
    for (size_t i = 0; i < DISTINCT_WORDS; i++) {
        state = state * 1664525 + 1013904223;
        words[i] = 0x3000 | (state >> 16 & 0x83FF);
    }
    struct side_work work = {side_stream};
    size_t filled = MIN(size, DISTINCT_WORDS * sizeof *words);
    side_write(&work, memory, words, filled, error);
    for (size_t more; (more = MIN(filled, size - filled)); filled += more) {
        struct step step = bytes_step(more, copy_seconds(&side_stream->worker->target, more));
        for (struct range part = {0}; side_next_part(&work, &step, &part, error);)
            queue_copy(side_stream->queue, (struct place){memory, filled + part.first},
                       (struct place){memory, part.first}, part.count, error);
    }
    side_finish(&work, error);
    free(words);
    return (struct place){memory};
}

static void make_inputs(struct sample *sample, const struct plan *plan, struct error *error) {
    for (size_t i = 0; i < plan->buffers.count; i++)
        if (plan->buffers.items[i].kind == BUFFER_VALUE)
            sample->input_count = MAX(sample->input_count, plan->buffers.items[i].index + 1);
    sample->inputs = allocate(sample->input_count, sizeof *sample->inputs);
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const struct buffer *buffer = &plan->buffers.items[i];
        if (buffer->kind == BUFFER_VALUE)
            sample->inputs[buffer->index] =
                synthetic_input(sample->side_stream, buffer->size, error);
    }
}

static void make_results_and_scratch(struct sample *sample, const struct plan *plan,
                                     struct error *error) {
    struct device *device = sample->side_stream->worker->device;
    sample->result_count = plan->results.count;
    sample->results = allocate(sample->result_count, sizeof *sample->results);
    for (size_t i = 0; i < sample->result_count; i++)
        sample->results[i].memory = memory_new(device, plan->results.items[i].size, error);
    sample->bindings = (struct bindings){sample->inputs, sample->results, .stream = SIDE_STREAM};
    for (size_t i = 0; i < MOST_SCRATCH_BLOCKS; i++)
        if (plan->scratch_blocks[i])
            sample->bindings.scratch[i] = memory_new(device, plan->scratch_blocks[i], error);
}

bool sample_plan(struct plan *plan, sample_formula *formula, const void *context,
                 const struct compile_options *options, struct error *error) {
    struct sample_graph draft = {.formula = formula, .context = context};
    *plan = (struct plan){0};
    bool planned = graph_attempt(&draft.graph, build, &draft) &&
                   plan_init(plan, &draft.graph, &draft.results, options, NULL);
    if (!planned) *error = draft.graph.error;
    graph_deinit(&draft.graph);
    return planned;
}

void sample_init(struct sample *sample, struct side_stream *side_stream, sample_formula *formula,
                 const void *context, const struct compile_options *options, struct error *error) {
    *sample = (struct sample){side_stream, .constants = constants_new()};
    if (error->status) return;
    struct plan plan;
    if (sample_plan(&plan, formula, context, options, error))
        sample->executable = executable_new(side_stream, &plan, sample->constants, NULL, error);
    plan_deinit(&plan);
    if (!sample->executable) return;
    make_inputs(sample, &sample->executable->plan, error);
    make_results_and_scratch(sample, &sample->executable->plan, error);
}

void sample_deinit(struct sample *sample) {
    for (size_t i = 0; i < sample->input_count; i++) memory_free(sample->inputs[i].memory);
    for (size_t i = 0; i < sample->result_count; i++) memory_free(sample->results[i].memory);
    for (size_t i = 0; i < MOST_SCRATCH_BLOCKS; i++) memory_free(sample->bindings.scratch[i]);
    free(sample->inputs);
    free(sample->results);
    executable_free(sample->executable);
    constants_free(sample->constants);
}

void sample_set_input(struct sample *sample, size_t index, const void *bytes, size_t size,
                      struct error *error) {
    struct side_work work = {sample->side_stream};
    side_write(&work, sample->inputs[index].memory, bytes, size, error);
    side_finish(&work, error);
}

double sample_run(struct sample *sample, struct error *error) {
    if (error->status) return 0;
    struct side_work work = {sample->side_stream};
    executable_run(sample->executable, &work, &sample->bindings, error);
    side_finish(&work, error);
    return work.overlapped ? NAN : work.device_seconds;
}

void *sample_result(struct sample *sample, size_t index, struct error *error) {
    if (error->status) return NULL;
    size_t size = sample->executable->plan.results.items[index].size;
    void *bytes = allocate(size, 1);
    struct queue *queue = sample->side_stream->queue;
    queue_read(queue, bytes, sample->results[index], size, error);
    queue_finish(queue, error);
    return bytes;
}
