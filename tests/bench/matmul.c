// Times a square matrix product as a client sees it, one job at a time. Both operands are resident
// tensors given at run time, so any packing is part of the time. Prints the median in seconds.
//
//   matmul SIZE f32|f16 native|clblast SECONDS A.bin B.bin C.bin
//
// A.bin and B.bin hold the operands' elements, and the product is written to C.bin for checking.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cld.h"

enum { MAX_RUNS = 10000, MIN_RUNS = 3 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static cld_job *finished(cld_job *job) {
    if (cld_wait(job, CLD_FOREVER) != CLD_OK) errx(1, "%s", cld_job_error(job));
    return job;
}

static cld_tensor *tensor_from(cld_client *client, cld_type type, cld_shape shape,
                               const char *path) {
    size_t size = (size_t)cld_shape_count(shape) * cld_type_size(type);
    void *elements = malloc(size);
    FILE *file = fopen(path, "rb");
    if (!elements || !file || fread(elements, size, 1, file) != 1) err(1, "%s", path);
    fclose(file);
    cld_tensor *tensor = cld_tensor_new(client, type, shape, NULL);
    cld_job_free(finished(cld_write(tensor, CLD_HOST(type, shape, elements), NULL)));
    free(elements);
    return tensor;
}

static void save(cld_tensor *tensor, const char *path) {
    cld_job *job = finished(cld_read(tensor, NULL, NULL));
    const cld_result *result = cld_job_output(job, NULL);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(result->data, result->bytes, 1, file) != 1 || fclose(file))
        err(1, "%s", path);
    cld_job_free(job);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_time(cld_program *program, cld_bindings inputs, cld_bindings outputs,
                          double seconds) {
    static double times[MAX_RUNS];
    size_t count = 0;
    cld_job_free(finished(cld_submit_with(program, inputs, outputs, NULL)));
    for (double end = now() + seconds; count < MIN_RUNS || (count < MAX_RUNS && now() < end);) {
        double start = now();
        cld_job_free(finished(cld_submit_with(program, inputs, outputs, NULL)));
        times[count++] = now() - start;
    }
    qsort(times, count, sizeof *times, ascending);
    return times[count / 2];
}

int main(int argc, char **argv) {
    if (argc != 8) errx(2, "usage: matmul SIZE f32|f16 native|clblast SECONDS A.bin B.bin C.bin");
    int64_t size = strtol(argv[1], NULL, 10);
    cld_type type = strcmp(argv[2], "f16") ? CLD_F32 : CLD_F16;
    int32_t kernel = strcmp(argv[3], "clblast") ? CLD_MATMUL_NATIVE : CLD_MATMUL_CLBLAST;
    cld_shape shape = CLD_SHAPE(size, size);

    cld_client *client = cld_connect(NULL);
    cld_graph *graph = cld_graph_new(client);
    cld_value left = cld_input(graph, "a", type, shape), right = cld_input(graph, "b", type, shape);
    cld_output(graph, "c", cld_matmul(graph, left, right));
    cld_program *program = cld_load(graph, CLD_LOAD_OPTIONS(.matmul = kernel));
    cld_tensor *a = tensor_from(client, type, shape, argv[5]);
    cld_tensor *b = tensor_from(client, type, shape, argv[6]);
    cld_tensor *c = cld_tensor_new(client, type, shape, NULL);

    printf("%.9f\n", median_time(program, CLD_BIND({"a", CLD_TENSOR(a)}, {"b", CLD_TENSOR(b)}),
                                 CLD_BIND({"c", CLD_TENSOR(c)}), strtod(argv[4], NULL)));
    save(c, argv[7]);
    cld_tensor_free(a);
    cld_tensor_free(b);
    cld_tensor_free(c);
    cld_program_free(program);
    cld_graph_free(graph);
    cld_client_free(client);
    return 0;
}
