// What the test programs of libcld share. Each test has a client of its own, and must leave no
// descriptor open. They use few graphs and shapes, since each new kernel is slow to compile.
#pragma once

#include <stdbool.h>
#include <unistd.h>

#include "cld.h"
#include "tests/support/check.h"

// SMALL floats travel in the frame, and LARGE ones in shared memory.
enum { SMALL = 4, LARGE = 300000, PATIENCE_S = 200 };

static cld_client *client;
static size_t descriptors_before;

#define FLOATS(...) CLD_ARRAY(float, __VA_ARGS__)
#define VECTOR(...) CLD_HOST(CLD_F32, CLD_SHAPE(CLD_COUNT(float, __VA_ARGS__)), FLOATS(__VA_ARGS__))
#define AFTER(...)                                                                                 \
    CLD_JOB_OPTIONS(.after_count = CLD_COUNT(void *, __VA_ARGS__),                                 \
                    .after = (cld_job *[]){__VA_ARGS__})

static inline int connect_client(void **state) {
    (void)state;
    alarm(PATIENCE_S);
    descriptors_before = count_descriptors();
    client = cld_connect(NULL);
    assert_string_equal(cld_client_error(client), "");
    return 0;
}

static inline int free_client(void **state) {
    (void)state;
    cld_client_free(client);
    assert_int_equal(count_descriptors(), descriptors_before);
    return 0;
}

static inline int run_client_tests(void) { return run_tests_between(connect_client, free_client); }

// Frees the graph.
static inline cld_program *load(cld_graph *graph) {
    cld_program *program = cld_load(graph, NULL);
    cld_graph_free(graph);
    assert_string_equal(cld_program_error(program), "");
    return program;
}

// sum = a + b, for vectors of any one length.
static inline cld_program *load_adder(void) {
    cld_graph *graph = cld_graph_new(client);
    cld_value a = cld_input(graph, "a", CLD_F32, CLD_SHAPE(CLD_ANY));
    cld_value b = cld_input(graph, "b", CLD_F32, CLD_SHAPE(CLD_ANY));
    cld_output(graph, "sum", cld_add(graph, a, b));
    return load(graph);
}

// start, start + 1, ...; released with free.
static inline float *ramp(size_t count, float start) {
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = start + (float)i;
    return values;
}

// Waits for the job, and tells whether its output is as expected. Unlike cmocka's assertions, this
// function can be used on any thread and in a forked child.
static inline bool gives(cld_job *job, size_t count, const float *expected) {
    const cld_result *result =
        cld_wait(job, CLD_FOREVER) == CLD_OK ? cld_job_output(job, NULL) : NULL;
    return result && result->type == CLD_F32 && result->bytes == count * sizeof(float) &&
           result->data && memcmp(result->data, expected, result->bytes) == 0;
}

static inline void check_end(cld_job *job, cld_status status, const char *part, const char *file,
                             int line) {
    if (cld_wait(job, CLD_FOREVER) != status)
        print_error("the job says \"%s\"\n", cld_job_error(job));
    _assert_int_equal(cld_job_status(job), status, file, line);
    check_contains(cld_job_error(job), part, file, line);
    cld_job_free(job);
}

static inline void check_array(cld_job *job, size_t count, const float *expected, const char *file,
                               int line) {
    bool right = gives(job, count, expected);
    check_end(job, CLD_OK, "", file, line);
    _assert_true(right, "the output is as expected", file, line);
}

// Each expect_* macro waits for the job, and frees it.
#define expect_end(job, status, part) check_end(job, status, part, __FILE__, __LINE__)
#define expect_success(job) expect_end(job, CLD_OK, "")
#define expect_array(job, count, expected) check_array(job, count, expected, __FILE__, __LINE__)
#define expect_floats(job, ...)                                                                    \
    expect_array(job, CLD_COUNT(float, __VA_ARGS__), FLOATS(__VA_ARGS__))

// The daemon's report on this process's newest connection. A connection over TLS has no pid.
static inline cld_client_info own_info(void) {
    cld_report *report = cld_report_new(client);
    cld_client_info own = {0};
    const cld_client_info *info;
    for (size_t i = 0; (info = cld_report_client(report, i)); i++)
        if ((!info->pid || info->pid == (uint32_t)getpid()) && info->id >= own.id) own = *info;
    cld_report_free(report);
    return own;
}
