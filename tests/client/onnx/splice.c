// splice MODEL INPUT VALUE: feeds an input of a model with 2 * [1, 2, 3, 4], and prints the
// negative of one of its values.
#include <stdio.h>

#include "cld_onnx.h"

int main(int count, char **arguments) {
    if (count != 4) return 2;
    cld_client *client = cld_connect(NULL);
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(4));
    cld_onnx_link input = {arguments[2], cld_add(graph, x, x)}, output = {arguments[3]};
    cld_onnx_add(graph, arguments[1], 1, &input, 1, &output);
    cld_output(graph, "y", CLD_OP(graph, "Neg", output.value));
    cld_program *program = cld_load(graph, NULL);
    cld_job *job = cld_run(
        program, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(4), CLD_ARRAY(float, 1, 2, 3, 4))}));
    const cld_result *y = cld_job_output(job, "y");
    for (size_t i = 0; y && i < y->bytes / sizeof(float); i++)
        printf("%g\n", ((const float *)y->data)[i]);
    fputs(cld_job_error(job), stderr);
    int status = y ? 0 : 1;
    cld_job_free(job);
    cld_program_free(program);
    cld_graph_free(graph);
    cld_client_free(client);
    return status;
}
