// One problem of the self-test: planned, then run on the device and compared with the host's
// answer.
#pragma once

#include "daemon/compiler/templates/template.h"
#include "daemon/worker/execution/launcher.h"
#include "daemon/worker/execution/side_stream.h"

enum test_outcome {
    TEST_RIGHT,
    TEST_WRONG,   // It ran, and gave other numbers than the host.
    TEST_NOT_RUN, // It could not be built or launched.
};

// Adds the sources of the problem's kernels to the list, in the arena.
void test_problem_sources(const struct test_problem *problem, const struct compile_options *options,
                          struct arena *arena, source_list *sources);
// Sets the error unless the outcome is TEST_RIGHT.
enum test_outcome test_problem_run(const struct test_problem *problem,
                                   const struct compile_options *options,
                                   struct side_stream *side_stream, struct error *error);
