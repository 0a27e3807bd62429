// A warm launch of a client's own kernel beside a graph job, both on 1 KiB and through the daemon.
// Prints the medians in seconds: of the launch and the job on host data, and then on a tensor.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "cld_kernel.h"
#include "client/examples/search/util.h"

enum { COUNT = 256, TURNS = 40, RUNS = 100 };

static float numbers[COUNT] = {1};
static double times[2][TURNS * RUNS];

struct side {
    cld_program *program;
    cld_tensor *x, *y;
};

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double time_one(const struct side *side, int launches, int resident) {
    cld_shape shape = CLD_SHAPE(COUNT);
    cld_data x = resident ? CLD_TENSOR(side->x) : CLD_HOST(CLD_F32, shape, numbers);
    cld_binding y = {"y", CLD_TENSOR(side->y)};
    double start = seconds_now();
    cld_job *job =
        launches ? cld_call(side->program, "twice", CLD_RANGE(COUNT),
                            CLD_ARGUMENTS(cld_in(x),
                                          resident ? cld_inout(y.data) : cld_out(CLD_F32, shape)),
                            NULL)
                 : cld_submit_with(side->program, CLD_BIND({"x", x}), cld_bind(resident, &y), NULL);
    if (cld_wait(job, CLD_FOREVER) != CLD_OK) errx(1, "%s", cld_job_error(job));
    if (!resident && *(const float *)cld_job_output(job, "y")->data != 2) errx(1, "a wrong result");
    cld_job_free(job);
    return seconds_now() - start;
}

static struct side open_side(int launches) {
    cld_client *client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = launches));
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(COUNT));
    cld_output(graph, "y", cld_add(graph, x, x));
    const char *source = "kernel void twice(global const float *x, global float *y) {"
                         "    y[get_global_id(0)] = 2 * x[get_global_id(0)]; }";
    struct side side = {launches ? cld_build(client, source, NULL) : cld_load(graph, NULL),
                        cld_tensor_new(client, CLD_F32, CLD_SHAPE(COUNT), NULL),
                        cld_tensor_new(client, CLD_F32, CLD_SHAPE(COUNT), NULL)};
    cld_graph_free(graph);
    cld_client_free(client);
    return side;
}

int main(void) {
    const struct side sides[] = {open_side(0), open_side(1)};
    for (int resident = 0; resident < 2; resident++) {
        for (int turn = 0; turn < 2 * TURNS; turn++)
            for (int run = 0, launches = turn % 2; run < RUNS; run++)
                times[launches][turn / 2 * RUNS + run] =
                    time_one(&sides[launches], launches, resident);
        for (int launches = 2; launches--;) {
            qsort(times[launches], TURNS * RUNS, sizeof(double), ascending);
            printf("%.9f\n", times[launches][TURNS * RUNS / 2]);
        }
    }
    for (int i = 0; i < 2; i++) {
        cld_program_free(sides[i].program);
        cld_tensor_free(sides[i].x);
        cld_tensor_free(sides[i].y);
    }
    return 0;
}
