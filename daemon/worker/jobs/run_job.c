#include "daemon/worker/jobs/run_job.h"

#include <string.h>

#include "daemon/compiler/codegen/lifetimes.h"
#include "daemon/worker/jobs/demand.h"
#include "daemon/worker/jobs/job_values.h"
#include "daemon/worker/jobs/kernel_call.h"
#include "daemon/worker/jobs/length_buckets.h"
#include "daemon/worker/jobs/outputs.h"
#include "daemon/worker/jobs/places.h"
#include "daemon/worker/jobs/ports.h"
#include "daemon/worker/jobs/references.h"

// A job that fails makes its whole batch run again, so this many of its client's next run alone.
enum { UNBATCHED_AFTER_FAILURE = 100 };

struct run_job {
    struct job job;
    struct job_values values;
    // What a stage between the first and the last borrows. A loop can have any number of them.
    struct workspace stage_workspace;
    struct arena stage_arena;
    const char *readback; // What the next stage's plan depends on.
    bool outputs_placed;  // Perhaps for a batch that failed.
};

static struct run_job *run_of(const struct job *job) { return (struct run_job *)job; }

static bool is_first_stage(const struct job *job) { return !run_of(job)->values.count; }

static void hold(struct job *job) {
    const Cld__Run *wire = job->submit->run;
    if (wire->profile)
        job->commands.profile =
            arena_duplicate(&job->arena, &(struct profile){&job->arena}, sizeof(struct profile));
    job_hold_program(job, wire->program);
    job_expect_operands(job, wire->n_inputs + wire->n_outputs);
    job_hold_operands(job, wire->inputs, wire->n_inputs, OPERAND_INPUT);
    job_hold_operands(job, wire->outputs, wire->n_outputs, OPERAND_OUTPUT);
    job_hold_spill(job);
}

static void check(struct job *job) {
    ports_match_inputs(job, job->submit->run->n_inputs, OPERAND_INPUT);
    if (!job->error.status) ports_match_outputs(job, job->submit->run->n_inputs);
    if (!job->error.status) job_enter_bucket(job);
}

static bool can_batch(const struct job *job) {
    if (job->operands.claims.count || job->commands.profile || !is_first_stage(job) ||
        !job->plan->stage.is_last || job->plan->is_bucket || job->program->batching.obstacle)
        return false;
    // A job that overwrites its input could not run again if the batch failed.
    for (size_t i = 0; i < job->operands.output_count; i++)
        if (output_overwrites_input(job, &job->operands.outputs[i])) return false;
    return true;
}

static void demand_memory(const struct job *job, struct demand *demand) {
    const struct plan *plan = &job->plan->executable->plan;
    if (is_first_stage(job)) {
        demand_input_tensors(job, demand);
        demand_input_copies(job, demand);
    }
    demand_output_tensors(job, demand);
    bool is_last = job->plan->stage.is_last;
    for (size_t i = 0; is_last && i < plan->results.count; i++)
        if (!output_updates_in_place(job, i))
            demand_result(job, demand, &job->operands.outputs[i], plan->results.items[i].size);
    if (!is_last) job_values_demand(&run_of(job)->values, job, demand);
    demand->kept = demand->charged;
    for (size_t i = 0; i < MOST_SCRATCH_BLOCKS; i++)
        if (plan->scratch_blocks[i]) demand_block(job, demand, plan->scratch_blocks[i]);
    // The program's receipt covers its constants as they came, and not what a plan adds to them.
    demand->charged +=
        plan->constant_bytes - MIN(plan->constant_bytes, job->program->model.weight_bytes);
}

// Binding

// An inline input gets its place later, from upload_inline_inputs.
static struct place place_input(struct job *job, const struct operand *input) {
    struct place pinned = operand_pinned_place(job, input);
    if (pinned.memory) {
        commands_upload(&job->commands, pinned, input->host, input->size, input->shared);
        return pinned;
    }
    struct place home = operand_home(job, input);
    if (!input->view && !input->shared) return home;
    return home.memory && (!input->view || home.offset % BUFFER_ALIGNMENT == 0)
               ? home
               : operand_fetch(job, input);
}

// The inputs that came in the order's own frame go up with the header, in one write.
static void upload_inline_inputs(struct job *job) {
    const struct operand *inputs = job->operands.inputs;
    size_t size = BUFFER_ALIGNMENT;
    for (size_t i = 0; i < job->operands.input_count; i++)
        if (operand_is_inline(&inputs[i])) size += ROUND_UP(inputs[i].size, BUFFER_ALIGNMENT);
    if (size == BUFFER_ALIGNMENT) return;

    char *bytes = commands_upload_header(&job->commands, size);
    struct place start = job->commands.bindings.header;
    for (size_t i = 0, at = BUFFER_ALIGNMENT; i < job->operands.input_count; i++) {
        if (!operand_is_inline(&inputs[i])) continue;
        memcpy(bytes + at, inputs[i].host, inputs[i].size);
        run_of(job)->values.places[i] = (struct place){start.memory, start.offset + at};
        at += ROUND_UP(inputs[i].size, BUFFER_ALIGNMENT);
    }
}

void run_job_place_outputs(struct job *job) {
    if (run_of(job)->outputs_placed) return;
    run_of(job)->outputs_placed = true;
    for (size_t i = 0; i < job->operands.output_count; i++) {
        struct result result = job_result(job, i);
        output_accept(job, &job->operands.outputs[i], result.type, &result.shape, result.size);
    }
    if (!job->error.status) outputs_place_on_host(job);
}

// The last stage's results are the outputs. Those of an earlier stage become further values.
static struct place *place_results(struct job *job) {
    const struct plan *plan = &job->plan->executable->plan;
    struct job_values *values = &run_of(job)->values;
    if (!job->plan->stage.is_last) {
        job_values_add_results(values, job);
        return values->places + values->count - plan->results.count;
    }
    run_job_place_outputs(job);
    struct place *results = ARENA_NEW(&job->arena, struct place, plan->results.count);
    for (size_t i = 0; i < plan->results.count && !job->error.status; i++) {
        const struct operand *origin = output_updates_in_place(job, i);
        results[i] = origin ? operand_home(job, origin)
                            : output_place_on_device(job, &job->operands.outputs[i],
                                                     plan->results.items[i].size);
    }
    return results;
}

static void begin_stage_workspace(struct job *job) {
    struct run_job *run = run_of(job);
    run->stage_workspace = (struct workspace){job->jobs->memory, &run->stage_arena, &job->error};
    job->commands.workspace = &run->stage_workspace;
}

static void end_stage_workspace(struct job *job) {
    if (job->commands.workspace == &job->workspace) return;
    workspace_deinit(job->commands.workspace);
    arena_deinit(&run_of(job)->stage_arena);
    job->commands.workspace = &job->workspace;
}

static void bind(struct job *job) {
    struct run_job *run = run_of(job);
    struct commands *commands = &job->commands;
    const struct stage *stage = &job->plan->stage;
    bool is_first = is_first_stage(job);
    if (!is_first && !stage->is_last) begin_stage_workspace(job);
    for (size_t i = 0; is_first && i < job->operands.input_count; i++)
        job_values_add_input(&run->values, place_input(job, &job->operands.inputs[i]));
    struct place *results = place_results(job);
    if (is_first) upload_inline_inputs(job);
    // All stages share the header, so it may not come from a later stage's workspace.
    if (!stage->is_last && !commands->bindings.header.memory)
        commands_upload_header(commands, BUFFER_ALIGNMENT);
    commands_bind_plan(commands, job->plan->executable, run->values.places, results);
    if (stage->is_last || job->error.status) return;
    if (stage->call) {
        run->readback = workspace_allocate_host(commands->workspace, stage->readback_size);
        kernel_call_bind_in_graph(job, stage->call, run->values.places);
    } else {
        run->readback =
            commands_read_back(commands, run->values.places[stage->readback], stage->readback_size);
    }
}

static void end_stage(struct job *job) {
    struct run_job *run = run_of(job);
    const struct stage *stage = &job->plan->stage;
    commands_check_indices(&job->commands);
    if (job->error.status) job->client->unbatched_jobs = UNBATCHED_AFTER_FAILURE;
    if (!stage->is_last) {
        plan_key_advance(&job->plan_key, stage, run->readback);
        job->charges.kept -= job_values_end_stage(&run->values, stage);
        end_stage_workspace(job);
    } else if (outputs_await_checks(job)) {
        outputs_commit(job);
    }
}

static void deinit(struct job *job) {
    end_stage_workspace(job);
    job_values_deinit(&run_of(job)->values);
}

static bool prints(const struct job *job) { return job->plan->stage.call && job->program->prints; }

const struct job_kind run_job_kind = {
    .size = sizeof(struct run_job),
    .hold = hold,
    .check = check,
    .can_batch = can_batch,
    .demand = demand_memory,
    .bind = bind,
    .end_stage = end_stage,
    .prints = prints,
    .deinit = deinit,
};
