// The Game of Life on a torus. The board stays on the device, and all generations are sent at once:
// jobs that share a tensor run in order.
#include <stdio.h>

#include "cld_kernel.h"

enum { HEIGHT = 8, WIDTH = 16, GENERATIONS = 12 };

static const char source[] =
    "kernel void evolve(global const uchar *now, global uchar *next) {\n"
    "    int x = get_global_id(0), width = get_global_size(0);\n"
    "    int y = get_global_id(1), height = get_global_size(1), crowd = 0;\n"
    "    for (int j = y - 1; j <= y + 1; j++)\n"
    "        for (int i = x - 1; i <= x + 1; i++)\n"
    "            crowd += now[(j + height) % height * width + (i + width) % width];\n"
    "    next[y * width + x] = crowd == 3 || (crowd == 4 && now[y * width + x]);\n"
    "}\n";

int main(void) {
    const uint8_t glider[3][3] = {{0, 1, 0}, {0, 0, 1}, {1, 1, 1}};
    cld_client *client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
    cld_program *program = cld_build(client, source, NULL);
    cld_tensor *boards[2];
    for (int i = 0; i < 2; i++)
        boards[i] = cld_tensor_new(client, CLD_U8, CLD_SHAPE(HEIGHT, WIDTH), NULL);

    // Each job waits for the one before, so that a failure reaches the last.
    cld_job *job = cld_copy(cld_rectangle(boards[0], CLD_SHAPE(1, 1), CLD_SHAPE(3, 3)),
                            CLD_HOST(CLD_U8, CLD_SHAPE(3, 3), glider), NULL);
    for (int n = 0; n <= GENERATIONS; n++) {
        cld_job *before = job;
        const cld_job_options *after = CLD_JOB_OPTIONS(.after_count = 1, .after = &before);
        cld_data now = CLD_TENSOR(boards[n % 2]), next = CLD_TENSOR(boards[1 - n % 2]);
        job = n < GENERATIONS ? cld_call(program, "evolve", CLD_RANGE(WIDTH, HEIGHT),
                                         CLD_ARGUMENTS(cld_in(now), cld_inout(next)), after)
                              : cld_fetch(now, after);
        cld_job_free(before);
    }

    cld_status status = cld_wait(job, CLD_FOREVER);
    const uint8_t *cells = status == CLD_OK ? cld_job_output(job, NULL)->data : NULL;
    for (int i = 0; cells && i < HEIGHT * WIDTH; i++)
        printf("%c%s", cells[i] ? '#' : '.', (i + 1) % WIDTH ? "" : "\n");
    if (!cells) fprintf(stderr, "life: %s\n", cld_job_error(job));

    cld_job_free(job);
    for (int i = 0; i < 2; i++) cld_tensor_free(boards[i]);
    cld_program_free(program);
    cld_client_free(client);
    return status != CLD_OK;
}
