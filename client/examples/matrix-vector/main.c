// A matrix times a vector, twice: by a kernel that sums in local memory, and by BLAS.
#include <stdio.h>

#include "cld_kernel.h"
#include "cld_math.h"

enum { ROWS = 4, COLUMNS = 1000, GROUP = 32 };

// One work-group for each row.
static const char source[] =
    "kernel void multiply(global const float *a, global const float *x, global float *y,\n"
    "                     int columns, local float *sums) {\n"
    "    int row = get_group_id(0), me = get_local_id(0), team = get_local_size(0);\n"
    "    sums[me] = 0;\n"
    "    for (int i = me; i < columns; i += team) sums[me] += a[row * columns + i] * x[i];\n"
    "    for (int step = team / 2; step; step /= 2) {\n"
    "        barrier(CLK_LOCAL_MEM_FENCE);\n"
    "        if (me < step) sums[me] += sums[me + step];\n"
    "    }\n"
    "    if (me == 0) y[row] = sums[0];\n"
    "}\n";

// Prints the job's result, and frees the job.
static int show(const char *title, cld_job *job) {
    cld_status status = cld_wait(job, CLD_FOREVER);
    const float *y = status == CLD_OK ? cld_job_output(job, NULL)->data : NULL;
    if (y) printf("%s: %g %g %g %g\n", title, y[0], y[1], y[2], y[3]);
    else fprintf(stderr, "matrix-vector: %s\n", cld_job_error(job));
    cld_job_free(job);
    return status != CLD_OK;
}

int main(void) {
    static float matrix[ROWS][COLUMNS], vector[COLUMNS];
    for (int i = 0; i < COLUMNS; i++) {
        vector[i] = (float)(i % 3);
        for (int row = 0; row < ROWS; row++) matrix[row][i] = (float)((row + 1) * (i % 5));
    }

    cld_client *client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
    cld_tensor *a = cld_tensor_new(client, CLD_F32, CLD_SHAPE(ROWS, COLUMNS), NULL);
    cld_job_free(cld_write(a, CLD_HOST(CLD_F32, CLD_SHAPE(ROWS, COLUMNS), matrix), NULL));
    cld_data x = CLD_HOST(CLD_F32, CLD_SHAPE(COLUMNS), vector);

    cld_program *program = cld_build(client, source, NULL);
    cld_range range = {.rank = 1, .global = {ROWS * GROUP}, .local = {GROUP}};
    cld_arguments arguments =
        CLD_ARGUMENTS(cld_in(CLD_TENSOR(a)), cld_in(x), cld_out(CLD_F32, CLD_SHAPE(ROWS)),
                      cld_int(COLUMNS), cld_local(GROUP * sizeof(float)));
    int failed = show("kernel", cld_call(program, "multiply", range, arguments, NULL)) ||
                 show("gemv", cld_gemv(client, 0, 1, CLD_TENSOR(a), x, 0,
                                       CLD_HOST(CLD_F32, CLD_SHAPE(ROWS), NULL), NULL));

    cld_program_free(program);
    cld_tensor_free(a);
    cld_client_free(client);
    return failed;
}
