// The smallest useful client: one layer of a network, run on whichever device the daemon has.
#include <stdio.h>
#include <stdlib.h>

#include "cld.h"

int main(void) {
    const float weights[3][2] = {{1, -1}, {0, 2}, {-1, 0}};
    const float rows[2][3] = {{3, 1, 0}, {0, 1, 2}};

    cld_client *client = cld_connect(NULL);
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(CLD_ANY, 3));
    cld_value w = cld_constant(graph, CLD_F32, CLD_SHAPE(3, 2), weights);
    cld_output(graph, "y", cld_softmax(graph, cld_matmul(graph, x, w), -1));
    cld_program *program = cld_load(graph, NULL);
    cld_job *job = cld_run(program, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(2, 3), rows)}));

    // A failure at any step above ends up in the job.
    const cld_result *result = cld_job_output(job, "y");
    if (result) {
        const float *y = result->data;
        printf("softmax(x w) on %s:\n", cld_program_device(program)->name);
        for (int row = 0; row < 2; row++) printf("%.4f %.4f\n", y[2 * row], y[2 * row + 1]);
    } else {
        fprintf(stderr, "hello: %s\n", cld_job_error(job));
    }

    cld_job_free(job);
    cld_program_free(program);
    cld_graph_free(graph);
    cld_client_free(client);
    return result ? EXIT_SUCCESS : EXIT_FAILURE;
}
