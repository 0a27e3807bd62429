#include "client/onnxruntime/scratch.h"

#include <stdarg.h>
#include <stdio.h>

struct cleanup {
    struct cleanup *older;
    void (*release)(void *object);
    void *object;
};

// The scratch is in the caller's frame, since a jump leaves this frame's variables undefined.
static void run_until_failure(struct scratch *scratch, void (*work)(struct scratch *, void *),
                              void *context) {
    if (!setjmp(scratch->escape)) work(scratch, context);
}

OrtStatus *scratch_attempt(void (*work)(struct scratch *scratch, void *context), void *context) {
    struct scratch scratch = {0};
    run_until_failure(&scratch, work, context);
    for (struct cleanup *cleanup; (cleanup = scratch.cleanups); free(cleanup)) {
        scratch.cleanups = cleanup->older;
        cleanup->release(cleanup->object);
    }
    return scratch.failure;
}

void scratch_fail(struct scratch *scratch, OrtStatus *taken) {
    scratch->failure = taken;
    longjmp(scratch->escape, 1);
}

void *must_have(struct scratch *scratch, void *memory) {
    if (!memory) scratch_fail(scratch, runtime_error(ORT_FAIL, "out of memory"));
    return memory;
}

void *scratch_own(struct scratch *scratch, void *object, void (*release)(void *object)) {
    must_have(scratch, object);
    struct cleanup *cleanup = malloc(sizeof *cleanup);
    if (!cleanup) release(object);
    must_have(scratch, cleanup);
    *cleanup = (struct cleanup){scratch->cleanups, release, object};
    scratch->cleanups = cleanup;
    return object;
}

const char *scratch_format(struct scratch *scratch, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) text = NULL;
    va_end(arguments);
    return scratch_own(scratch, text, free);
}
