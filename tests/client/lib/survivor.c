// A long-lived client, for tests that replace its daemon. For each line that it reads, it prints
// how a run ends, and how reading a tensor that it made at the start does.
#include <stdio.h>

#include "cld.h"

enum { COUNT = 20000 }; // Large enough for constants and data to travel in memfds.

int main(void) {
    static float ones[COUNT];
    for (size_t i = 0; i < COUNT; i++) ones[i] = 1;
    cld_shape shape = CLD_SHAPE(COUNT);
    cld_client *client = cld_connect(NULL);
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, shape);
    cld_output(graph, "y", cld_add(graph, x, cld_constant(graph, CLD_F32, shape, ones)));
    cld_program *program = cld_load(graph, NULL);
    cld_graph_free(graph);
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SCALAR, NULL);
    cld_shared *shared = cld_shared_new(client, sizeof ones);

    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        cld_job *run = cld_run(program, CLD_BIND({"x", CLD_SHARED(CLD_F32, shape, shared, 0)}));
        const cld_result *y = cld_job_output(run, "y");
        if (y) printf("%g", ((const float *)y->data)[COUNT - 1]);
        else printf("%s", cld_status_name(cld_job_status(run)));
        cld_job *read = cld_read(tensor, NULL, NULL);
        printf(" %s\n", cld_status_name(cld_wait(read, CLD_FOREVER)));
        cld_job_free(run);
        cld_job_free(read);
    }
    cld_shared_free(shared);
    cld_tensor_free(tensor);
    cld_program_free(program);
    cld_client_free(client);
    return 0;
}
