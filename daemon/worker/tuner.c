#include "daemon/worker/tuner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/graph/builder.h"
#include "daemon/worker/executable.h"
#include "daemon/worker/tasks.h"

// The work of a product is the logarithm of its count of multiplications.
enum { MAX_KINDS = 256, LEAST_WORK = 24, MOST_WORK = 37, TIMED_RUNS = 3 };
// CLBlast cannot take on the work that follows a product, so it must win by a margin.
#define MARGIN 1.25

enum verdict { UNDECIDED, NATIVE_WINS, CLBLAST_WINS };

struct tuner {
    struct worker *worker;
    pthread_mutex_t lock;
    struct trial {
        struct product_kind kind;
        enum verdict verdict;
    } trials[MAX_KINDS];
    size_t count, decided;
    uint64_t generation;

    struct task task;
    bool running, timed;
    enum verdict verdict; // Of the running trial.
    uint64_t jobs_before;
};

struct tuner *tuner_new(struct worker *worker) {
    struct tuner *tuner = allocate(1, sizeof *tuner);
    tuner->worker = worker;
    pthread_mutex_init(&tuner->lock, NULL);
    return tuner;
}

void tuner_free(struct tuner *tuner) { free(tuner); }

bool tuner_prefers_clblast(void *context, const struct product_kind *kind) {
    struct tuner *tuner = context;
    int work = kind->batch_log2 + kind->rows_log2 + kind->columns_log2 + kind->depth_log2;
    if (tuner->worker->target.vector_bytes || work < LEAST_WORK || work > MOST_WORK) return false;
    pthread_mutex_lock(&tuner->lock);
    size_t at = 0;
    while (at < tuner->count && memcmp(&tuner->trials[at].kind, kind, sizeof *kind) != 0) at++;
    if (at == tuner->count && at < MAX_KINDS) tuner->trials[tuner->count++].kind = *kind;
    bool prefers = at < MAX_KINDS && tuner->trials[at].verdict == CLBLAST_WINS;
    pthread_mutex_unlock(&tuner->lock);
    return prefers;
}

uint64_t tuner_generation(const struct tuner *tuner) { return tuner->generation; }

struct sample {
    struct graph graph;
    const struct product_kind *kind;
    node_list results;
};

static void build_sample(void *context) {
    struct sample *sample = context;
    const struct product_kind *kind = sample->kind;
    int64_t batch = INT64_C(1) << kind->batch_log2, rows = INT64_C(1) << kind->rows_log2;
    int64_t columns = INT64_C(1) << kind->columns_log2, depth = INT64_C(1) << kind->depth_log2;
    tensor product =
        matmul(graph_input(&sample->graph, 0, kind->type, SHAPE(batch, rows, depth)),
               graph_input(&sample->graph, 1, kind->type, SHAPE(batch, depth, columns)));
    product->is_result = true;
    LIST_ADD(&sample->graph.arena, sample->results, product);
}

// The shortest of a few runs, in seconds.
static double time_runs(struct device *device, struct executable *executable, struct error *error) {
    struct queue *queue = device_side_queue(device);
    const struct plan *plan = &executable->plan;
    struct place values[2] = {0}, result = {0};
    struct bindings bindings = {values, &result, {memory_new(device, plan->scratch_size, error)}};
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const struct buffer *buffer = &plan->buffers.items[i];
        if (buffer->space != SPACE_VALUE && buffer->space != SPACE_RESULT) continue;
        struct place *place = buffer->space == SPACE_VALUE ? &values[buffer->index] : &result;
        place->memory = memory_new(device, buffer->size, error);
        queue_zero(queue, *place, buffer->size, error);
    }
    uint64_t best = UINT64_MAX;
    for (int run = 0; run <= TIMED_RUNS; run++) {
        uint64_t start = nanoseconds();
        for (size_t n = 0; n < plan->launches.count; n++)
            executable_launch(executable, queue, n, &bindings, error);
        queue_finish(queue, error);
        if (run > 0) best = MIN(best, nanoseconds() - start);
    }
    memory_free(values[0].memory);
    memory_free(values[1].memory);
    memory_free(result.memory);
    memory_free(bindings.scratch.memory);
    return (double)best * 1e-9;
}

static double time_product(struct worker *worker, const struct product_kind *kind, int32_t matmul,
                           struct error *error) {
    struct sample sample = {.kind = kind};
    struct compile_options options = {&worker->target, CLD_PRECISION_EXACT, matmul};
    struct plan plan = {0};
    struct constants store;
    constants_init(&store);
    if (!graph_attempt(&sample.graph, build_sample, &sample) ||
        !plan_init(&plan, &sample.graph, &sample.results, &options, NULL))
        *error = sample.graph.error;
    graph_deinit(&sample.graph);
    struct executable *executable = executable_new(worker->device, &plan, &store, error);
    double seconds = executable ? time_runs(worker->device, executable, error) : 0;
    executable_free(executable);
    return seconds;
}

static void name_trial(const struct tuner *tuner, char *name, size_t size) {
    const struct product_kind *kind = &tuner->trials[tuner->decided].kind;
    snprintf(name, size, "cld " CLD_RELEASE " %s products of about %ld x [%ld,%ld] x [%ld,%ld]",
             type_name(kind->type), 1L << kind->batch_log2, 1L << kind->rows_log2,
             1L << kind->depth_log2, 1L << kind->depth_log2, 1L << kind->columns_log2);
}

static void run_trial(struct task *task) {
    struct tuner *tuner = CONTAINER(task, struct tuner, task);
    const struct product_kind *kind = &tuner->trials[tuner->decided].kind;
    struct error error = {0};
    char name[200];
    name_trial(tuner, name, sizeof name);
    tuner->timed = false;
    bool recalled =
        device_recall(tuner->worker->device, name, &tuner->verdict, sizeof tuner->verdict);
    if (recalled && tuner->verdict == NATIVE_WINS) return;

    // Even a remembered winner runs once here, so that it is compiled before any plan uses it.
    double library = time_product(tuner->worker, kind, CLD_MATMUL_CLBLAST, &error);
    if (!recalled) {
        double native = time_product(tuner->worker, kind, CLD_MATMUL_NATIVE, &error);
        tuner->verdict = library * MARGIN < native ? CLBLAST_WINS : NATIVE_WINS;
        tuner->timed = !error.status;
        if (tuner->timed)
            log_info("%s: native %.3f ms, CLBlast %.3f ms", name, native * 1e3, library * 1e3);
    }
    if (!error.status) return;
    log_warning("%s could not be timed: %s", name, error.message);
    tuner->verdict = NATIVE_WINS;
}

static void finish_trial(struct task *task) {
    struct tuner *tuner = CONTAINER(task, struct tuner, task);
    struct worker *worker = tuner->worker;
    tuner->running = false;
    if (tuner->timed) {
        // Jobs that ran meanwhile have spoilt the times, so the kind waits for another chance.
        if (worker->counters.jobs != tuner->jobs_before || worker->counters.queued) return;
        char name[200];
        name_trial(tuner, name, sizeof name);
        device_remember(worker->device, name, &tuner->verdict, sizeof tuner->verdict);
        worker->counters.measurements++;
    }
    pthread_mutex_lock(&tuner->lock);
    tuner->trials[tuner->decided++].verdict = tuner->verdict;
    pthread_mutex_unlock(&tuner->lock);
    tuner->generation += tuner->verdict == CLBLAST_WINS;
}

bool tuner_has_work(struct tuner *tuner) {
    pthread_mutex_lock(&tuner->lock);
    bool has_work = !tuner->running && tuner->decided < tuner->count;
    pthread_mutex_unlock(&tuner->lock);
    return has_work;
}

void tuner_work(struct tuner *tuner) {
    tuner->running = true;
    tuner->jobs_before = tuner->worker->counters.jobs;
    tuner->task = (struct task){TUNER_OWNER, .run = run_trial, .finish = finish_trial};
    tasks_add(tuner->worker->tasks, &tuner->task);
}
