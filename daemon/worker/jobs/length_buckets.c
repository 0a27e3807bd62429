#include "daemon/worker/jobs/length_buckets.h"

#include <string.h>

#include "proto/types.h"

// The axis that has a place for each token of the cache, and perhaps for the new token, or none.
// The axis of the cache itself comes first. The first axis is the batch.
static axis_set growing_axis(const struct job *job, size_t index, int64_t length) {
    const Cld__Port *port = program_block(job->program)->inputs[index];
    const struct operand *input = &job->operands.inputs[index];
    int found = 0;
    for (int axis = 1; input->wire && axis < (int)port->n_dims; axis++) {
        int64_t size = input->shape.dims[axis];
        bool fits = port->dims[axis] == CLD_ANY && (size == length || size == length + 1);
        if (fits && found != job->program->decoder_cache.axis) found = axis;
    }
    return found ? AXIS(found) : 0;
}

// `length` is that of the cache, or -1 for a key of the job's own shapes.
static void write_key(struct job *job, int64_t length, int64_t slack) {
    job->plan_key.length = 0;
    for (size_t i = 0; i < job->operands.input_count; i++) {
        const struct operand *input = &job->operands.inputs[i];
        struct shape shape = input->shape;
        axis_set axes = length < 0 ? 0 : growing_axis(job, i, length);
        if (axes) shape.dims[__builtin_ctz(axes)] += slack;
        plan_key_add_padded_input(&job->plan_key, input->wire ? &shape : NULL, axes);
    }
}

// A job reads all its weights anyway. Padding that outweighs them would cost more than a plan.
static bool has_light_padding(const struct job *job, int64_t length, int64_t slack) {
    enum { ALWAYS_LIGHT = 32 << 20 };
    double bytes = 0;
    for (size_t i = 0; i < job->operands.input_count; i++)
        if (growing_axis(job, i, length))
            bytes += (double)job->operands.inputs[i].size * (double)slack / (double)length;
    return bytes <= (double)MAX(job->program->model.weight_bytes, ALWAYS_LIGHT);
}

// Only a flag that came in the job's own frame is sure to stay as it is until the job runs. A job
// that prepares or explains a plan has no data, and stands for the steps.
static bool extends_cache(const struct job *job, struct branch_flag flag) {
    const struct operand *input = &job->operands.inputs[flag.input];
    if (!input->wire || input->size != 1) return false;
    return !job->kind->bind || (operand_is_inline(input) && (bool)*input->host == flag.value);
}

// With the new token, a bucket's greatest length is a round number, as are the limits of models.
// A client that has jobs padded for batches keeps its batches.
bool job_enter_bucket(struct job *job) {
    struct job_operands *operands = &job->operands;
    struct decoder_cache cache = job->program->decoder_cache;
    if (!cache.axis || *job->program->order->load->padded_dimension) return false;
    if (cache.flag.exists && !extends_cache(job, cache.flag)) return false;
    int64_t length = operands->inputs[cache.input].shape.dims[cache.axis];
    if (!operands->inputs[cache.input].wire || length < LEAST_PADDED_SIZE) return false;
    int64_t slack = ROUND_UP(length + 1, BUCKET_SIZE) - (length + 1);
    if (!has_light_padding(job, length, slack)) return false;
    write_key(job, length, slack);

    struct operand *inputs = ARENA_NEW(&job->arena, struct operand, operands->input_count + 1);
    memcpy(inputs, operands->inputs, operands->input_count * sizeof *inputs);
    inputs[operands->input_count++] =
        (struct operand){.type = CLD_I64,
                         .size = sizeof slack,
                         .host = arena_duplicate(&job->arena, &slack, sizeof slack)};
    operands->inputs = inputs;
    return true;
}

bool job_leave_bucket(struct job *job) {
    if (!job->plan->is_bucket) return false;
    job_release_plan(job);
    job->operands.input_count--;
    write_key(job, -1, 0);
    return true;
}

struct result job_result(const struct job *job, size_t index) {
    struct result result = job->plan->executable->plan.results.items[index];
    axis_set axes = job->plan->is_bucket ? job->plan->stage.padded_axes[index] : 0;
    if (!axes) return result;
    const struct operand *slack = &job->operands.inputs[job->operands.input_count - 1];
    result.shape.dims[__builtin_ctz(axes)] -= *(const int64_t *)slack->host;
    result.size = shape_count(&result.shape) * type_size(result.type);
    return result;
}
