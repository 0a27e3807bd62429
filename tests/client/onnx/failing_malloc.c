// failing_malloc MODEL: runs a model with input x = f32[4], and a large copy, over and over. In
// each round the next of the allocations fails. Every round must end in a result or an error, and
// leak nothing.
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "cld_onnx.h"

static long allocations_left = -1, live_count;

// AddressSanitizer has its own allocator, so under it no allocation is made to fail.
#ifndef __SANITIZE_ADDRESS__
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void real_free(void *memory) __asm__("__libc_free");

static bool may_allocate(bool is_new) {
    if (allocations_left-- == 0) {
        errno = ENOMEM;
        return false;
    }
    live_count += is_new;
    return true;
}

CLD_API void *malloc(size_t size) { return may_allocate(true) ? real_malloc(size) : NULL; }

CLD_API void *calloc(size_t nmemb, size_t size) {
    return may_allocate(true) ? real_calloc(nmemb, size) : NULL;
}

CLD_API void *realloc(void *ptr, size_t size) {
    return may_allocate(!ptr) ? real_realloc(ptr, size) : NULL;
}

CLD_API void free(void *ptr) {
    live_count -= ptr != NULL;
    real_free(ptr);
}
#endif

static bool work(const char *model) {
    static const float zeros[20000];
    cld_shape large = CLD_SHAPE(sizeof zeros / sizeof *zeros);
    cld_client *client = cld_connect(NULL);
    cld_program *program = cld_onnx_load(client, model, NULL);
    cld_shared *shared = cld_shared_new(client, 4 * sizeof(float));
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, large, NULL);
    cld_job *write = cld_write(tensor, CLD_HOST(CLD_F32, large, zeros), NULL);
    cld_job *read = cld_read(tensor, NULL, CLD_JOB_OPTIONS(.after_count = 1, .after = &write));
    cld_job *run = cld_run(program, CLD_BIND({"x", CLD_SHARED(CLD_F32, CLD_SHAPE(4), shared, 0)}));
    cld_report *report = cld_report_new(client);
    bool succeeded = cld_wait(read, CLD_FOREVER) == CLD_OK && cld_job_output(run, NULL) &&
                     cld_report_daemon(report);
    cld_report_free(report);
    cld_job_free(run);
    cld_job_free(read);
    cld_job_free(write);
    cld_tensor_free(tensor);
    cld_shared_free(shared);
    cld_program_free(program);
    cld_client_free(client);
    return succeeded;
}

// The library keeps the memory of a few replies for reuse. After this it keeps as many as it can.
static void hold_many_replies(void) {
    enum { MANY = 16 };
    cld_client *client = cld_connect(NULL);
    cld_report *reports[MANY];
    for (size_t i = 0; i < MANY; i++) reports[i] = cld_report_new(client);
    for (size_t i = 0; i < MANY; i++) cld_report_free(reports[i]);
    cld_client_free(client);
}

int main(int count, char **arguments) {
    if (count != 2 || !work(arguments[1])) return EXIT_FAILURE;
    hold_many_replies();
    for (long failing = 0; allocations_left < 0; failing++) {
        long live_before = live_count;
        allocations_left = failing;
        work(arguments[1]);
        if (live_count == live_before) continue;
        fprintf(stderr, "the failure of allocation %ld leaks\n", failing);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
