#include "daemon/worker/programs/tuner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/tuning.h"
#include "daemon/worker/core/tasks.h"
#include "daemon/worker/programs/sample.h"

enum { MAX_KINDS = 256, TIMED_RUNS = 5, MOST_RUNS = 20, NAME_SIZE = 200 };
// In multiplications. Below LEAST_WORK there is nothing to win, and above MOST_WORK a trial is
// long.
#define LEAST_WORK 0x1p24
#define MOST_WORK 0x1p37
// A sample lacks the work that follows a product, so a rival must win by a margin. CLBlast's is
// wider, since it cannot take that work on.
#define TILE_MARGIN 1.1
#define CLBLAST_MARGIN 1.25
// Seconds. A time includes the host's handing over of the launch, which varies by about this much.
#define LEAST_GAIN 4e-6

struct tuner {
    struct worker *worker;
    struct side_stream *side_stream;
    struct self_test *self_test;
    pthread_mutex_t lock;
    struct trial {
        struct product_kind kind;
        int choice;
    } trials[MAX_KINDS];
    size_t count, decided;
    uint64_t generation;
    bool improved; // Since the generation last changed.

    struct task task;
    bool running, timed;
    int choice; // Of the running trial.
};

struct tuner *tuner_new(struct side_stream *side_stream, struct self_test *self_test) {
    struct tuner *tuner = allocate(1, sizeof *tuner);
    tuner->worker = side_stream->worker;
    tuner->side_stream = side_stream;
    tuner->self_test = self_test;
    pthread_mutex_init(&tuner->lock, NULL);
    return tuner;
}

void tuner_free(struct tuner *tuner) { free(tuner); }

// The name of a kind in the log.
static void name_kind(const struct product_kind *kind, char name[NAME_SIZE]) {
    const struct product_sizes *sizes = &kind->sizes;
    snprintf(name, NAME_SIZE, "%s products of about %ld x [%ld,%ld] x [%ld,%ld] on %s",
             type_name(kind->type), sizes->batches, sizes->rows, sizes->depth, sizes->depth,
             sizes->columns, kind->kernel->name);
}

// The key of a kind's choice in the disk cache. A choice numbers a tile, so the key lists the
// tiles.
static struct text cache_key(const struct tuner *tuner, const struct product_kind *kind) {
    char name[NAME_SIZE];
    name_kind(kind, name);
    struct text key = {0};
    text_add(&key, "cld " CLD_RELEASE " %s, with features %u", name,
             tuner->worker->target.features);
    for (int choice = CHOICE_DEFAULT + 1; choice <= last_choice(kind); choice++) {
        const struct tile *tile = chosen_tile(kind->kernel, choice);
        text_add(&key, ", %d x %d", tile->height, tile->width);
        for (size_t i = 0; i < LENGTH(tile->parameters); i++)
            text_add(&key, " %d", tile->parameters[i]);
    }
    return key;
}

static bool recall_choice(struct tuner *tuner, const struct product_kind *kind, int *choice) {
    struct text key = cache_key(tuner, kind);
    bool found = device_cache_get(tuner->worker->device, text_string(&key), choice, sizeof *choice);
    text_deinit(&key);
    return found;
}

static void remember_choice(struct tuner *tuner, const struct product_kind *kind, int choice) {
    struct text key = cache_key(tuner, kind);
    device_cache_put(tuner->worker->device, text_string(&key), &choice, sizeof choice);
    text_deinit(&key);
}

// A tile that won is taken up at once. CLBlast has to be compiled by a trial first.
static void add_kind(struct tuner *tuner, const struct product_kind *kind) {
    struct trial *trial = &tuner->trials[tuner->count++];
    *trial = (struct trial){*kind};
    tuner->worker->untuned_kinds++;
    int choice;
    if (recall_choice(tuner, kind, &choice) && choice != CHOICE_CLBLAST) trial->choice = choice;
}

int tuner_choice(void *context, const struct product_kind *kind) {
    struct tuner *tuner = context;
    double work = flops_of(kind->sizes) / 2;
    if (work < LEAST_WORK || work > MOST_WORK) return CHOICE_DEFAULT;
    pthread_mutex_lock(&tuner->lock);
    size_t at = 0;
    while (at < tuner->count && !product_kind_equal(&tuner->trials[at].kind, kind)) at++;
    if (at == tuner->count && at < MAX_KINDS) add_kind(tuner, kind);
    int choice = at < MAX_KINDS ? tuner->trials[at].choice : CHOICE_DEFAULT;
    pthread_mutex_unlock(&tuner->lock);
    return choice;
}

uint64_t tuner_generation(const struct tuner *tuner) { return tuner->generation; }

static void add_trial_product(struct graph *graph, const void *kind, node_list *results) {
    LIST_ADD(&graph->arena, *results, trial_product(graph, kind));
}

static int given_choice(void *context, const struct product_kind *kind) {
    (void)kind;
    return *(int *)context;
}

struct challenge {
    struct self_test *self_test;
    const struct product_kind *kind;
    struct compile_options options;
    struct error *error;
};

static void test_challenge(void *context, struct target *target) {
    struct challenge *challenge = context;
    struct plan plan;
    challenge->options.target = target;
    if (sample_plan(&plan, add_trial_product, challenge->kind, &challenge->options,
                    challenge->error))
        self_test_plan(challenge->self_test, &plan, target, challenge->error);
    plan_deinit(&plan);
}

// A challenger must pass the self-test before it is timed. If it fails, it is rejected, and the
// trials of the other rivals go on.
static bool may_challenge(struct tuner *tuner, const struct product_kind *kind, int choice,
                          struct error *error) {
    struct challenge challenge = {
        tuner->self_test,
        kind,
        {NULL, CLD_PRECISION_EXACT, CLD_MATMUL_AUTO, given_choice, &choice},
        error};
    build_for_tested_target(tuner->self_test, test_challenge, &challenge, error);
    struct target target = tested_target(tuner->self_test);
    return !error->status &&
           !is_rejected((struct template_use){kind->challenger, FORM_PRODUCT}, &target);
}

// The shortest of a few runs that had the device to themselves, in seconds.
static double time_choice(struct tuner *tuner, const struct product_kind *kind, int choice,
                          struct error *error) {
    struct target target = tested_target(tuner->self_test);
    struct compile_options options = {&target, CLD_PRECISION_EXACT, CLD_MATMUL_AUTO, given_choice,
                                      &choice};
    struct sample sample;
    sample_init(&sample, tuner->side_stream, add_trial_product, kind, &options, error);
    double best = INFINITY;
    for (int run = 0, timed = 0; run < MOST_RUNS && timed < TIMED_RUNS; run++) {
        double seconds = sample_run(&sample, error);
        timed += !isnan(seconds);
        best = fmin(best, seconds);
    }
    sample_deinit(&sample);
    if (isinf(best)) error_set(error, CLD_BUSY, "jobs ran beside every trial");
    return best;
}

static int fastest_choice(struct tuner *tuner, const struct product_kind *kind, const char *name,
                          struct error *error) {
    double usual = time_choice(tuner, kind, CHOICE_DEFAULT, error), best = usual;
    int winner = CHOICE_DEFAULT;
    struct text times = {0};
    for (int choice = CHOICE_CLBLAST; choice <= last_choice(kind) && !error->status; choice++) {
        bool challenges = is_challenge(kind->kernel, choice);
        if (!is_rival(kind, choice) || (challenges && !may_challenge(tuner, kind, choice, error)))
            continue;
        double seconds = time_choice(tuner, kind, choice, error);
        const struct tile *tile = chosen_tile(kind->kernel, choice);
        if (tile) text_add(&times, ", %d x %d", tile->height, tile->width);
        else text_add(&times, ", CLBlast");
        if (challenges) text_add(&times, " on %s", kind->challenger->name);
        text_add(&times, " %.3f ms", seconds * 1e3);
        seconds = seconds * (choice == CHOICE_CLBLAST ? CLBLAST_MARGIN : TILE_MARGIN) + LEAST_GAIN;
        if (seconds < best) winner = choice;
        best = fmin(best, seconds);
    }
    if (!error->status) log_info("%s: default %.3f ms%s", name, usual * 1e3, text_string(&times));
    text_deinit(&times);
    return winner;
}

static void run_trial(struct task *task) {
    struct tuner *tuner = CONTAINER(task, struct tuner, task);
    const struct product_kind *kind = &tuner->trials[tuner->decided].kind;
    struct error error = {0};
    char name[NAME_SIZE];
    name_kind(kind, name);
    bool recalled = recall_choice(tuner, kind, &tuner->choice);
    if (!recalled) tuner->choice = fastest_choice(tuner, kind, name, &error);
    // Even a remembered CLBlast runs here, so that it is compiled before any plan uses it.
    else if (tuner->choice == CHOICE_CLBLAST) time_choice(tuner, kind, CHOICE_CLBLAST, &error);
    tuner->timed = !recalled && !error.status;
    if (!error.status) return;
    log_warning("%s could not be timed: %s", name, error.message);
    tuner->choice = CHOICE_DEFAULT;
}

static void decide(struct tuner *tuner) {
    struct trial *trial = &tuner->trials[tuner->decided];
    if (tuner->timed) {
        remember_choice(tuner, &trial->kind, tuner->choice);
        tuner->worker->counters.measurements++;
    }
    pthread_mutex_lock(&tuner->lock);
    tuner->improved |= trial->choice != tuner->choice;
    trial->choice = tuner->choice;
    tuner->decided++;
    tuner->worker->untuned_kinds--;
    pthread_mutex_unlock(&tuner->lock);
}

static void finish_trial(struct task *task) {
    struct tuner *tuner = CONTAINER(task, struct tuner, task);
    tuner->running = false;
    decide(tuner);
    tuner_work(tuner);
    if (tuner->running) return;
    tuner->generation += tuner->improved;
    tuner->improved = false;
}

void tuner_work(struct tuner *tuner) {
    if (tuner->running || !tuner->worker->untuned_kinds) return;
    tuner->running = true;
    tuner->task = (struct task){.run = run_trial, .finish = finish_trial};
    tasks_add(tuner->worker->tasks, &tuner->task, NULL);
}
