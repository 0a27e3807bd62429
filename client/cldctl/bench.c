// cldctl bench. Each client is a process of its own, with its own connection. It warms up, says
// that it is ready, and waits until all are. Then it runs one job after another, and sends back
// their times.
#include <assert.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"

#define WARM_UP_SECONDS 0.2
#define DEFAULT_SECONDS 3.0

struct sample {
    double start, end; // Seconds of a clock that all processes share.
    double device_seconds, batch_size;
};

struct samples {
    struct sample *items;
    size_t count, capacity;
};

struct bench {
    cld_client *client;
    const struct model *model;
    const struct options *options;
    cld_bindings inputs, outputs;
    int start_pipe[2]; // A pipe. The clients start measuring when the parent closes it.
    struct child {
        pid_t pid;
        FILE *report;
    } * children;
    size_t child_count;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void samples_add(struct samples *samples, struct sample sample) {
    if (samples->count == samples->capacity) {
        samples->capacity = 2 * samples->capacity + 1024;
        samples->items = or_die(reallocarray(samples->items, samples->capacity, sizeof sample));
    }
    samples->items[samples->count++] = sample;
}

// A client

// Runs at least once. `samples` may be NULL.
static bool run_for(const struct bench *bench, double seconds, struct samples *samples) {
    for (double deadline = now() + seconds;;) {
        double start = now();
        cld_job *job = cld_submit_with(bench->model->program, bench->inputs, bench->outputs,
                                       &bench->options->job);
        bool succeeded = model_await(job);
        double device_seconds = (double)cld_job_device_time(job) * 1e-9,
               batch_size = cld_job_batch_size(job);
        cld_job_free(job);
        double end = now();
        if (samples) samples_add(samples, (struct sample){start, end, device_seconds, batch_size});
        if (!succeeded || end >= deadline) return succeeded;
    }
}

// The tensors last until the process ends. If one cannot be made, the first run says so.
static void move_to_device(struct bench *bench) {
    const cld_program *program = bench->model->program;
    cld_binding *inputs = allocate(bench->inputs.count, sizeof *inputs);
    for (size_t i = 0; i < bench->inputs.count; i++) {
        const cld_binding *given = &bench->inputs.items[i];
        cld_tensor *tensor =
            cld_tensor_new(bench->client, given->data.type, given->data.shape, NULL);
        cld_job_free(cld_write(tensor, given->data, NULL));
        inputs[i] = (cld_binding){given->name, CLD_TENSOR(tensor)};
    }
    size_t count = 0;
    while (cld_program_output(program, count)) count++;
    cld_binding *outputs = allocate(count, sizeof *outputs);
    for (size_t i = 0; i < count; i++) {
        const cld_port *port = cld_program_output(program, i);
        cld_tensor *tensor = cld_tensor_new(bench->client, port->type, CLD_SHAPE(0),
                                            CLD_TENSOR_OPTIONS(.resizable = 1));
        outputs[i] = (cld_binding){port->name, CLD_TENSOR(tensor)};
    }
    bench->inputs.items = inputs;
    bench->outputs = cld_bind(count, outputs);
}

static bool be_client(struct bench *bench, FILE *report) {
    if (bench->options->resident) move_to_device(bench);
    // The first run connects and loads, so it does not count towards the warm-up time.
    if (!run_for(bench, 0, NULL) || !run_for(bench, WARM_UP_SECONDS, NULL)) return false;
    char nothing;
    if (fputc('\n', report) == EOF || fflush(report) != 0 ||
        read(bench->start_pipe[0], &nothing, 1) != 0)
        return false;
    struct samples samples = {0};
    bool succeeded =
        run_for(bench, bench->options->seconds ? bench->options->seconds : DEFAULT_SECONDS,
                &samples) &&
        fwrite(samples.items, sizeof *samples.items, samples.count, report) == samples.count &&
        fflush(report) == 0;
    free(samples.items);
    return succeeded;
}

// The parent process

static bool start_child(struct bench *bench) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return complain("cannot start a client: %m");
    pid_t parent = getpid(), pid = fork();
    if (pid == 0) {
        close(bench->start_pipe[1]);
        bool tied = prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
        _exit(tied && be_client(bench, or_die(fdopen(ends[1], "w"))) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    if (pid < 0) {
        complain("cannot start a client: %m");
        close(ends[0]);
    } else {
        bench->children[bench->child_count++] = (struct child){pid, or_die(fdopen(ends[0], "r"))};
    }
    close(ends[1]);
    return pid > 0;
}

// Reads a client's samples, and waits for its exit. A client that fails has printed the reason
// itself.
static bool collect(struct child *child, struct samples *samples) {
    for (struct sample sample; fread(&sample, sizeof sample, 1, child->report) == 1;)
        samples_add(samples, sample);
    fclose(child->report);
    int status;
    return waitpid(child->pid, &status, 0) == child->pid && WIFEXITED(status) &&
           WEXITSTATUS(status) == EXIT_SUCCESS;
}

static bool measure(struct bench *bench, struct samples *samples) {
    // A caller that ignores this signal would leave us no exit statuses.
    signal(SIGCHLD, SIG_DFL);
    if (pipe2(bench->start_pipe, O_CLOEXEC) < 0) return complain("cannot start the clients: %m");
    bool succeeded = true;
    while (succeeded && bench->child_count < bench->options->clients)
        succeeded = start_child(bench);
    for (size_t i = 0; succeeded && i < bench->child_count; i++)
        succeeded = fgetc(bench->children[i].report) != EOF;
    for (size_t i = 0; !succeeded && i < bench->child_count; i++)
        kill(bench->children[i].pid, SIGKILL);
    close(bench->start_pipe[0]);
    close(bench->start_pipe[1]);
    for (size_t i = 0; i < bench->child_count; i++)
        succeeded &= collect(&bench->children[i], samples);
    return succeeded || complain("not every client finished");
}

static double milliseconds(const struct sample *sample) {
    return (sample->end - sample->start) * 1e3;
}

static int compare_durations(const void *a, const void *b) {
    return (milliseconds(a) > milliseconds(b)) - (milliseconds(a) < milliseconds(b));
}

// The percentile by nearest rank, of samples that are sorted.
static double percentile(const struct samples *samples, size_t percent) {
    return milliseconds(&samples->items[(samples->count * percent + 99) / 100 - 1]);
}

static void print_figures(const struct bench *bench, struct samples *samples) {
    assert(samples->items); // Each client that finished has run at least once.
    qsort(samples->items, samples->count, sizeof *samples->items, compare_durations);
    double first = INFINITY, last = 0, device_seconds = 0, batch_size = 0;
    for (size_t i = 0; i < samples->count; i++) {
        first = fmin(first, samples->items[i].start);
        last = fmax(last, samples->items[i].end);
        device_seconds += samples->items[i].device_seconds;
        batch_size += samples->items[i].batch_size / (double)samples->count;
    }
    double seconds = last - first, rate = (double)samples->count / seconds;
    const char *device = cld_program_device(bench->model->program)->name;
    if (!bench->options->json) {
        print_text("%zu runs in %.2f s from %zu client%s on %s", samples->count, seconds,
                   bench->child_count, bench->child_count == 1 ? "" : "s", device);
        printf("\np50_ms      %.3f\np99_ms      %.3f\nruns_per_s  %.1f\n", percentile(samples, 50),
               percentile(samples, 99), rate);
        return;
    }
    cJSON *json = or_die(cJSON_CreateObject());
    cJSON_AddStringToObject(json, "device", device);
    cJSON_AddNumberToObject(json, "clients", (double)bench->child_count);
    cJSON_AddNumberToObject(json, "runs", (double)samples->count);
    cJSON_AddNumberToObject(json, "seconds", seconds);
    cJSON_AddNumberToObject(json, "p50_ms", percentile(samples, 50));
    cJSON_AddNumberToObject(json, "p99_ms", percentile(samples, 99));
    cJSON_AddNumberToObject(json, "runs_per_s", rate);
    cJSON_AddNumberToObject(json, "device_seconds", device_seconds);
    cJSON_AddNumberToObject(json, "batch_size", batch_size);
    print_json(json);
}

// Waits for the model's own kernels, or the interpreter would be timed in their place.
static bool prepare(const struct bench *bench) {
    cld_job *job = cld_prepare(bench->model->program, bench->inputs, 0, &bench->options->job);
    bool succeeded = model_await(job);
    cld_job_free(job);
    return succeeded;
}

bool command_bench(cld_client *client, const struct options *options) {
    struct model model;
    struct samples samples = {0};
    struct bench bench = {client, &model, options,
                          .children = allocate(options->clients, sizeof(struct child))};
    bool succeeded = model_init(&model, client, options);
    bench.inputs = model.inputs;
    // One run before forking compiles the model, and makes a bad input one message instead of many.
    succeeded =
        succeeded && prepare(&bench) && run_for(&bench, 0, NULL) && measure(&bench, &samples);
    if (succeeded) print_figures(&bench, &samples);
    free(samples.items);
    free(bench.children);
    model_deinit(&model);
    return succeeded;
}
