// One client of the soak test: soak_client SEED. Until SIGTERM it runs jobs of every kind, checks
// each result, and then prints how many stateless jobs it had, succeeded, and ran in a batch.
// A wrong result or a lost completion ends it with a message.
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "cld.h"

enum { WIDTH = 64, MOST_ROWS = 256, PIPELINE = 4, PATIENCE_MS = 120000 };

static volatile sig_atomic_t stopping;
static unsigned short seed[3];
static long stateless, succeeded, batched;

static void stop(int number) { stopping = number; }

static int below(int bound) { return (int)(nrand48(seed) % bound); }

// The last 300 rows of x, less its least element, plus its first element. That equals x only if no
// other job's rows are mixed in, so it catches a batch that leaks.
static cld_value identity_across_rows(cld_graph *g, cld_value x) {
    cld_value tail = CLD_OP(g, "Slice", x, CLD_I64S(g, -300), CLD_I64S(g, INT64_MAX));
    cld_value first = CLD_OP(g, "Slice", x, CLD_I64S(g, 0, 0), CLD_I64S(g, 1, 1));
    return cld_add(g, cld_sub(g, tail, CLD_OP(g, "ReduceMin", x)), first);
}

// y = x * factor + 1, by way of a matrix product, for an x that starts with its least element.
// Small integers keep it exact.
static cld_program *load_scaler(cld_client *client, int factor) {
    float weights[WIDTH][WIDTH] = {0};
    for (int i = 0; i < WIDTH; i++) weights[i][i] = (float)factor;
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(CLD_ANY, WIDTH));
    cld_value w = cld_constant(graph, CLD_F32, CLD_SHAPE(WIDTH, WIDTH), weights);
    x = identity_across_rows(graph, x);
    cld_output(graph, "y", cld_add(graph, cld_matmul(graph, x, w), cld_f32(graph, 1)));
    cld_program *program = cld_load(graph, NULL);
    cld_graph_free(graph);
    if (cld_program_status(program) == CLD_OK) return program;
    if (cld_program_status(program) != CLD_DEVICE_LOST) errx(1, "%s", cld_program_error(program));
    cld_program_free(program);
    return load_scaler(client, factor);
}

// False if the job was lost with its worker.
static bool succeeds(cld_job *job) {
    cld_status status;
    while ((status = cld_wait(job, PATIENCE_MS)) == CLD_INTERRUPTED) {
    }
    if (status == CLD_PENDING) errx(1, "a completion was lost");
    if (status != CLD_OK && status != CLD_DEVICE_LOST) errx(1, "%s", cld_job_error(job));
    return status == CLD_OK;
}

static void check(cld_job *job, int count, int first, int step) {
    const cld_result *y = cld_job_output(job, NULL);
    if (y->bytes != count * sizeof(float)) errx(1, "a result has the wrong size");
    for (int i = 0; i < count; i++)
        if (((const float *)y->data)[i] != (float)(first + step * i)) errx(1, "a result is wrong");
}

// Few rows travel in the frame and many in shared memory.
static void run_stateless(cld_program *program, int factor) {
    static float x[MOST_ROWS * WIDTH];
    struct {
        cld_job *job;
        int count, first;
    } runs[PIPELINE];
    int count = 1 + below(PIPELINE);
    for (int n = 0; n < count; n++) {
        int rows = below(8) ? 1 + below(3) : MOST_ROWS, first = below(1000);
        for (int i = 0; i < rows * WIDTH; i++) x[i] = (float)(first + i);
        runs[n].job =
            cld_submit(program, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(rows, WIDTH), x)}));
        runs[n].count = rows * WIDTH;
        runs[n].first = first;
    }
    for (int n = 0; n < count; n++, stateless++) {
        if (succeeds(runs[n].job))
            check(runs[n].job, runs[n].count, runs[n].first * factor + 1, factor), succeeded++;
        batched += cld_job_batch_size(runs[n].job) > 1;
        cld_job_free(runs[n].job);
    }
}

// A tensor counts the jobs that were run on it. It must tell their number, or that it was lost.
static void run_stateful(cld_client *client, cld_program *counter) {
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SHAPE(1, WIDTH), NULL);
    int steps = below(8);
    for (int n = 0; n < steps; n++)
        cld_job_free(cld_submit_with(counter, CLD_BIND({"x", CLD_TENSOR(tensor)}),
                                     CLD_BIND({"y", CLD_TENSOR(tensor)}), NULL));
    cld_job *read = cld_read(tensor, NULL, NULL);
    cld_tensor_free(tensor);
    if (succeeds(read)) check(read, WIDTH, steps, 0);
    cld_job_free(read);
}

int main(int argc, char **argv) {
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop}, NULL);
    puts("started");
    fflush(stdout);
    seed[1] = argc > 1 ? (unsigned short)strtoul(argv[1], NULL, 10) : 0;
    cld_client *client = cld_connect(NULL);
    int factor = 2 + below(3);
    cld_program *counter = load_scaler(client, 1), *scaler = load_scaler(client, factor);
    while (!stopping) {
        if (below(4)) run_stateless(scaler, factor);
        else run_stateful(client, counter);
    }
    printf("%ld %ld %ld\n", stateless, succeeded, batched);
    cld_program_free(scaler);
    cld_program_free(counter);
    cld_client_free(client);
    return 0;
}
