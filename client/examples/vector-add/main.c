// Adds two vectors with a kernel of its own.
#include <stdio.h>

#include "cld_kernel.h"

static const char source[] = "kernel void add(global float *a, global float *b, global float *c) {"
                             "    size_t i = get_global_id(0);  c[i] = a[i] + b[i]; }";

int main(void) {
    const float a[] = {1, 2, 3, 4}, b[] = {10, 20, 30, 40};
    cld_client *client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
    cld_program *program = cld_build(client, source, NULL);
    cld_shape shape = CLD_SHAPE(4);
    cld_argument arguments[] = {cld_in(CLD_HOST(CLD_F32, shape, a)),
                                cld_in(CLD_HOST(CLD_F32, shape, b)), cld_out(CLD_F32, shape)};
    cld_job *job = cld_call(program, "add", CLD_RANGE(4), cld_arguments_of(3, arguments), NULL);
    cld_status status = cld_wait(job, CLD_FOREVER);
    const float *c = status == CLD_OK ? cld_job_output(job, "c")->data : NULL;
    if (c) printf("%g %g %g %g\n", c[0], c[1], c[2], c[3]);
    else fprintf(stderr, "vector-add: %s\n", cld_job_error(job));
    cld_job_free(job);
    cld_program_free(program);
    cld_client_free(client);
    return status != CLD_OK;
}
