// Trains a convolutional network on Fashion-MNIST, and goes on from its checkpoint if there is one.
//
// The batch and the learning rate are functions of the step, which the model counts. So the
// checkpoint is all that is needed to go on as if nothing had happened.
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "dataset.h"

enum { BATCH = 64, TEST_BATCH = 250, STEPS_PER_SAVE = 500, BAR = 30 };
#define PEAK_RATE 2e-3

static const char usage[] =
    "usage: train-cnn [--epochs N] [--checkpoint FILE] [--data FOLDER] [--stop-at STEP]\n"
    "                 [--deterministic]";

static struct {
    const char *data, *checkpoint;
    int64_t epochs, stop_at;
    bool deterministic;
} settings = {"/usr/share/datasets/fashion-mnist", "train-cnn.safetensors", 3, INT64_MAX};

static volatile sig_atomic_t interrupted;

static void interrupt(int signal) { interrupted = signal; }

static int64_t count_argument(void) {
    char *rest;
    long count = strtol(optarg, &rest, 10);
    if (*rest || count < 1 || count > INT32_MAX) errx(2, "\"%s\" is not a positive count", optarg);
    return count;
}

static void read_settings(int argc, char **argv) {
    static const struct option options[] = {
        {"epochs", required_argument, NULL, 'e'},  {"checkpoint", required_argument, NULL, 'c'},
        {"data", required_argument, NULL, 'd'},    {"stop-at", required_argument, NULL, 's'},
        {"deterministic", no_argument, NULL, 'D'}, {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'e': settings.epochs = count_argument(); break;
        case 'c': settings.checkpoint = optarg; break;
        case 'd': settings.data = optarg; break;
        case 's': settings.stop_at = count_argument(); break;
        case 'D': settings.deterministic = true; break;
        default: errx(2, "%s", usage);
        }
    }
    if (optind < argc) errx(2, "%s", usage);
}

// The nets

static cld_net *build_net(cld_model *model, bool training) {
    cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = training));
    cld_graph *graph = cld_net_graph(net);
    cld_value pixels = cld_input(graph, "images", CLD_U8, CLD_SHAPE(CLD_ANY, 1, SIDE, SIDE));
    cld_value images = cld_mul(graph, cld_cast(graph, pixels, CLD_F32), cld_f32(graph, 1.0F / 255));
    cld_value scores = fashion_scores(net, images, DROPOUT);
    if (training) {
        cld_value labels = cld_input(graph, "labels", CLD_U8, CLD_SHAPE(CLD_ANY));
        cld_value loss = cld_cross_entropy(graph, scores, labels);
        cld_output(graph, "loss", loss);
        cld_minimize(net, loss, CLD_OPTIMIZER_OPTIONS(.kind = CLD_ADAM));
    } else {
        cld_value best = CLD_OP(graph, "ArgMax", scores);
        cld_set_int(graph, "axis", 1);
        cld_output(graph, "classes", best);
    }
    cld_program *program =
        cld_net_load(net, CLD_LOAD_OPTIONS(.deterministic = settings.deterministic));
    if (cld_program_status(program) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_program_error(program));
    return net;
}

static const void *result_of(cld_job *job) {
    if (cld_job_status(job) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_job_error(job));
    return cld_job_output(job, NULL)->data;
}

static void check(const cld_model *model) {
    if (cld_model_status(model) != CLD_OK) errx(EXIT_FAILURE, "%s", cld_model_error(model));
}

// Training

static void shuffle(int32_t *order, int64_t count, int64_t epoch) {
    srand48(epoch);
    for (int32_t i = 0; i < count; i++) {
        long other = lrand48() % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

static float take_step(cld_net *net, const struct dataset *set, const int32_t *chosen, float rate) {
    uint8_t images[BATCH][SIDE * SIDE], labels[BATCH];
    for (int i = 0; i < BATCH; i++) {
        memcpy(images[i], set->images[chosen[i]], sizeof images[i]);
        labels[i] = set->labels[chosen[i]];
    }
    cld_job *job = cld_net_run(
        net, CLD_BIND({"images", CLD_HOST(CLD_U8, CLD_SHAPE(BATCH, 1, SIDE, SIDE), images)},
                      {"labels", CLD_HOST(CLD_U8, CLD_SHAPE(BATCH), labels)},
                      {"learning_rate", CLD_HOST(CLD_F32, CLD_SCALAR, &rate)}));
    float loss = *(const float *)result_of(job);
    cld_job_free(job);
    return loss;
}

// On a terminal, the line of progress is redrawn in place. A log file gets a line for each save.
static void show_progress(int64_t step, int64_t steps, double loss, time_t start, bool saved) {
    bool redraws = isatty(STDERR_FILENO);
    if (!saved && !(redraws && step % 10 == 0)) return;
    char bar[BAR + 1] = "";
    for (int i = 0; i < BAR; i++) bar[i] = i < step * BAR / steps ? '#' : '-';
    fprintf(stderr, "[%s] step %" PRId64 " of %" PRId64 ", loss %.3f, %.0f s%c", bar, step, steps,
            loss, difftime(time(NULL), start), redraws ? '\r' : '\n');
}

// False if training was interrupted.
static bool train(cld_model *model, cld_net *net, const struct dataset *set) {
    if (set->count < BATCH) errx(EXIT_FAILURE, "training needs at least %d images", BATCH);
    int64_t per_epoch = set->count / BATCH, steps = settings.epochs * per_epoch;
    int64_t first = cld_model_steps(model), end = MIN(steps, settings.stop_at);
    check(model);
    int32_t *order = calloc((size_t)set->count, sizeof *order);
    if (!order) err(EXIT_FAILURE, NULL);
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    if (first > 0) fprintf(stderr, "resuming %s at step %" PRId64 "\n", settings.checkpoint, first);

    time_t start = time(NULL);
    double loss = 0;
    bool stops = false;
    for (int64_t step = MAX(first, 0); step < end && !stops;) {
        if (step == first || step % per_epoch == 0) shuffle(order, set->count, step / per_epoch);
        float rate = (float)(PEAK_RATE * (double)(steps - step) / (double)steps);
        float latest = take_step(net, set, order + step % per_epoch * BATCH, rate);
        step++;
        loss += (latest - loss) / (double)MIN(step - first, 50);
        stops = interrupted;
        bool saves = stops || step == end || step % STEPS_PER_SAVE == 0;
        if (saves) cld_model_save(model, settings.checkpoint);
        check(model);
        show_progress(step, steps, loss, start, saves);
    }
    if (first < end && isatty(STDERR_FILENO)) fputc('\n', stderr);
    free(order);
    return !stops;
}

static double accuracy(cld_model *model, const struct dataset *set) {
    cld_net *net = build_net(model, false);
    int64_t right = 0;
    for (int64_t first = 0; first < set->count; first += TEST_BATCH) {
        int64_t count = MIN(TEST_BATCH, set->count - first);
        cld_data images = CLD_HOST(CLD_U8, CLD_SHAPE(count, 1, SIDE, SIDE), set->images[first]);
        cld_job *job = cld_net_run(net, CLD_BIND({"images", images}));
        const int64_t *classes = result_of(job);
        for (int64_t i = 0; i < count; i++) right += classes[i] == set->labels[first + i];
        cld_job_free(job);
    }
    cld_net_free(net);
    return (double)right / (double)set->count;
}

int main(int argc, char **argv) {
    read_settings(argc, argv);
    struct dataset training = dataset_read(settings.data, "train");
    struct dataset test = dataset_read(settings.data, "t10k");
    cld_client *client = cld_connect(NULL);
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = build_net(model, true);
    // Saving at once finds a checkpoint that cannot be written, before there is work to lose.
    if (access(settings.checkpoint, F_OK) == 0) cld_model_restore(model, settings.checkpoint, 0);
    else cld_model_save(model, settings.checkpoint);
    check(model);

    bool finished = train(model, net, &training);
    if (finished) printf("test accuracy %.3f\n", accuracy(model, &test));
    else warnx("stopped; the next run goes on from %s", settings.checkpoint);
    cld_net_free(net);
    cld_model_free(model);
    cld_client_free(client);
    dataset_deinit(&training);
    dataset_deinit(&test);
    return finished ? EXIT_SUCCESS : 128 + interrupted;
}
