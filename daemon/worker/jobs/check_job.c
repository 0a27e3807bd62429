// A job that judges graphs as a Load would, and keeps nothing of them.
#include <stdlib.h>

#include "daemon/compiler/onnx/shape_inference.h"
#include "daemon/worker/jobs/job.h"
#include "proto/unpack.h"

// One task judges all the graphs, so these bound how long it keeps other clients' planning waiting.
enum { MAX_GRAPHS = 1024, MAX_SECONDS = 30 };

struct graph_check {
    struct job_task task;
    Cld__Check *request;
    const struct target *target;
    struct error *verdicts; // One for each graph.
    _Atomic bool abandoned;
};

static bool has_f64_port(Cld__Port *const *ports, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ports[i]->type == CLD__TYPE__TYPE_F64) return true;
    return false;
}

// A Load leaves this fault for the first job to meet, which is too late to choose another runtime.
static void check_port_types(const struct model *model, const struct target *target,
                             struct error *verdict) {
    const Cld__Block *program = model->graph->blocks[0];
    if (!target->has_f64 && (has_f64_port(program->inputs, program->n_inputs) ||
                             has_f64_port(model->outputs, program->n_outputs)))
        error_set(verdict, CLD_UNSUPPORTED, "f64 needs the extension cl_khr_fp64, which %s lacks",
                  target->name);
}

static void judge_graph(const Cld__Graph *graph, const struct target *target,
                        struct error *verdict) {
    if (graph->n_sources) {
        error_set(verdict, CLD_UNSUPPORTED, "a graph with OpenCL C is checked only by loading it");
        return;
    }
    struct model model;
    if (model_init(&model, graph, NULL, 0, verdict)) {
        model_hash(&model, &(struct digest){0});
        if (model_infer_shapes(&model, verdict) && model_try_ranks(&model, verdict))
            check_port_types(&model, target, verdict);
    }
    model_deinit(&model);
}

static void judge_graphs(struct task *task) {
    struct graph_check *check = CONTAINER(task, struct graph_check, task.task);
    uint64_t end_ns = monotonic_ns() + MAX_SECONDS * UINT64_C(1000000000);
    for (size_t i = 0; i < check->request->n_graphs && !check->abandoned; i++) {
        if (monotonic_ns() > end_ns) {
            error_set(&check->task.error, CLD_OVER_QUOTA,
                      "the graphs take over %d s to check: ask about fewer at once", MAX_SECONDS);
            return;
        }
        judge_graph(check->request->graphs[i], check->target, &check->verdicts[i]);
    }
}

static void deliver_verdicts(struct job_task *task) {
    struct graph_check *check = CONTAINER(task, struct graph_check, task);
    struct job *job = task->job;
    for (size_t i = 0; job && i < check->request->n_graphs; i++) {
        Cld__Verdict *verdict = ARENA_NEW(&job->arena, Cld__Verdict, 1);
        cld__verdict__init(verdict);
        verdict->status = (Cld__Status)check->verdicts[i].status;
        verdict->message = (char *)arena_format(&job->arena, "%s", check->verdicts[i].message);
        LIST_ADD(&job->arena, job->verdicts, verdict);
    }
    message_free(check->request);
    free(check->verdicts);
    free(check);
}

static void hold(struct job *job) {
    if (job->submit->check->n_graphs > MAX_GRAPHS)
        error_set(&job->error, CLD_INVALID, "a job can check at most %d graphs", MAX_GRAPHS);
}

// The task takes the graphs out of the order, since it outlives a job that is aborted.
static void start(struct job *job) {
    struct graph_check *check = allocate(1, sizeof *check);
    check->task = (struct job_task){.task.run = judge_graphs, .deliver = deliver_verdicts};
    check->request = job->order->submit->check;
    job->order->submit->check = NULL;
    check->target = &job->jobs->worker->target;
    check->verdicts = allocate(check->request->n_graphs, sizeof *check->verdicts);
    job_start_task(job, &check->task);
}

static void deinit(struct job *job) {
    if (job->task) CONTAINER(job->task, struct graph_check, task)->abandoned = true;
}

const struct job_kind check_job_kind = {
    .size = sizeof(struct job), .hold = hold, .check = start, .deinit = deinit};
