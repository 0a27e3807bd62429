#include "client/lib/submit.h"

#include "client/lib/arguments.h"
#include "client/lib/client.h"
#include "client/lib/operands.h"
#include "client/lib/program.h"
#include "client/lib/tensor.h"

bool submission_begin(struct submission *submission, cld_client *client,
                      const cld_job_options *options) {
    *submission = (struct submission){.message = CLD__SUBMIT__INIT, .spill = CLD__REGION__INIT};
    bool understood = options_read(&submission->options, sizeof submission->options, options);
    cld_job *job = job_new(client, submission->options.user_data);
    if (!job) return false;
    submission->job = job;
    submission->operands = (struct operands){.job = job, .arena.error = &job->error};
    arena_lend(&submission->operands.arena, &submission->room);
    if (!understood) error_set(&job->error, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_job_options));
    int32_t priority = submission->options.priority;
    if (priority < CLD_PRIORITY_NORMAL || priority > CLD_PRIORITY_HIGH)
        error_set(&job->error, CLD_INVALID, "%d is no priority", priority);
    submission->message.priority = (Cld__Priority)priority;
    submission->message.deadline_us = submission->options.deadline_us;
    return true;
}

// Only the predecessors that are still under way are sent to the daemon.
static bool add_predecessors(struct submission *submission) {
    const cld_job_options *options = &submission->options;
    struct error *error = &submission->job->error;
    Cld__Submit *message = &submission->message;
    if (!options->after_count) return true;
    if (!options->after) return error_set(error, CLD_INVALID, "the jobs to wait for are NULL");
    message->after = ARENA_NEW(&submission->operands.arena, uint32_t, options->after_count);
    if (!message->after) return false;
    for (size_t i = 0; i < options->after_count; i++) {
        cld_job *earlier = options->after[i];
        if (earlier && earlier->client != submission->job->client)
            return error_set(error, CLD_INVALID, "a job can wait only for jobs of its own client");
        if (earlier && !earlier->ended) message->after[message->n_after++] = earlier->remote.handle;
        else if (cld_job_status(earlier) != CLD_OK)
            return error_set(error, CLD_CANCELLED, "a job that this one waited for failed: %s",
                             cld_job_error(earlier));
    }
    return true;
}

// Offers a buffer for large outputs. Without one, the daemon sends a memfd of its own.
static void offer_spill(struct submission *submission) {
    cld_job *job = submission->job;
    if (!submission->origin) return;
    job->origin = submission->origin->handle;
    if (!submission->origin->spill_size || pool_is_low(&job->client->pool)) return;
    struct error ignored = {0};
    job->spill = pool_take(job->client, submission->origin->spill_size, &ignored);
    error_deinit(&ignored);
    if (!job->spill) return;
    submission->spill.shared = job->spill->remote.handle;
    submission->spill.size = job->spill->size;
    submission->message.spill = &submission->spill;
}

static bool queue(struct submission *submission) {
    cld_job *job = submission->job;
    cld_client *client = job->client;
    cld_program *program = submission->program;
    if (!connection_open(client, &job->error) || (program && !program_open(program, &job->error)) ||
        !operands_stage(&submission->operands))
        return false;

    // From here on the lock is held, so the handles that are looked up stay valid.
    if (program) *submission->program_field = program->remote.handle;
    if (submission->device_field && client->devices.own)
        *submission->device_field = (uint32_t)client->devices.own->index;
    if (program && !program->remote.handle) return connection_lost(client, &job->error);
    if (!operands_resolve(&submission->operands) || !add_predecessors(submission)) return false;
    offer_spill(submission);
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_SUBMIT;
    request.submit = &submission->message;
    return connection_create(client, &job->remote, &submission->message.handle, &request, -1,
                             &job->error);
}

cld_job *submission_finish(struct submission *submission) {
    cld_job *job = submission->job;
    cld_client *client = job->client;
    client_lock(client);
    bool queued = job->error.status == CLD_OK && queue(submission);
    job_begin(job, !submission->blocking);
    if (!queued) job_end(job);
    wake_waiters(client);
    connection_flush(client);
    if (submission->blocking) job_await(job);
    client_unlock(client);
    arena_deinit(&submission->operands.arena);
    return job;
}

bool submission_use_program(struct submission *submission, cld_program *program, uint32_t *field) {
    submission->program = program;
    submission->program_field = field;
    return error_inherit(&submission->job->error, &program->error);
}

static cld_job *start_run(cld_program *program, cld_bindings inputs, cld_bindings outputs,
                          const cld_job_options *options, bool blocking) {
    struct submission submission;
    if (!program || !submission_begin(&submission, program->client, options)) return NULL;
    Cld__Run run = CLD__RUN__INIT;
    submission.message.work_case = CLD__SUBMIT__WORK_RUN;
    submission.message.run = &run;
    submission.origin = &program->remote;
    submission.blocking = blocking;
    run.profile = submission.options.profile != 0;
    if (submission_use_program(&submission, program, &run.program) &&
        operands_add_all(&submission.operands, OPERAND_INPUT, inputs, &run.inputs, &run.n_inputs))
        operands_add_all(&submission.operands, OPERAND_OUTPUT, outputs, &run.outputs,
                         &run.n_outputs);
    return submission_finish(&submission);
}

cld_job *cld_submit(cld_program *program, cld_bindings inputs) {
    return start_run(program, inputs, CLD_NOTHING, NULL, false);
}

cld_job *cld_submit_with(cld_program *program, cld_bindings inputs, cld_bindings outputs,
                         const cld_job_options *options) {
    return start_run(program, inputs, outputs, options, false);
}

cld_job *cld_run(cld_program *program, cld_bindings inputs) {
    return start_run(program, inputs, CLD_NOTHING, NULL, true);
}

cld_job *cld_prepare(cld_program *program, cld_bindings inputs, uint32_t explain,
                     const cld_job_options *options) {
    return cld_explain_after(program, inputs, NULL, explain, options);
}

cld_job *cld_explain_after(cld_program *program, cld_bindings inputs, const char *pass,
                           uint32_t explain, const cld_job_options *options) {
    struct submission submission;
    if (!program || !submission_begin(&submission, program->client, options)) return NULL;
    Cld__Prepare prepare = CLD__PREPARE__INIT;
    prepare.explain = explain;
    if (pass) prepare.after_pass = arena_text(&submission.operands.arena, pass);
    submission.message.work_case = CLD__SUBMIT__WORK_PREPARE;
    submission.message.prepare = &prepare;
    if (submission_use_program(&submission, program, &prepare.program))
        operands_add_all(&submission.operands, OPERAND_SHAPE, inputs, &prepare.inputs,
                         &prepare.n_inputs);
    return submission_finish(&submission);
}
