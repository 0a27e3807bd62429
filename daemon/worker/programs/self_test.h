// The self-test: no driver is trusted to compile a template rightly. Before a template first serves
// a form of product on a device, it must give the host's answer to a small problem. One that does
// not is taken out of the worker's target, so that the next template in the table serves. The
// kernels of recurrent layers are tested likewise, and give way to a product for each step.
//
// All but `new` and `free` are for tasks, since they may compile for seconds.
#pragma once

#include "daemon/compiler/codegen/plan.h"
#include "daemon/worker/execution/side_stream.h"

struct self_test *self_test_new(struct side_stream *side_stream);
void self_test_free(struct self_test *self_test);

// The worker's target as it stands: with the device's features, less what it has failed at.
struct target tested_target(struct self_test *self_test);

// Tests the interpreter unless it has passed already, and sets the error if it fails.
void self_test_interpreter(struct self_test *self_test, struct error *error);

// Whether the launch needs no further test. This runs none.
bool self_test_has_passed(struct self_test *self_test, const struct launch *launch);
// Tests the templates of the plan, and its interpreter, that have not passed yet, and sets the
// error unless all pass. Their problems are compiled side by side with the plan's own kernels. A
// template that fails is added to the target's `rejected`.
void self_test_plan(struct self_test *self_test, const struct plan *plan, struct target *target,
                    struct error *error);

// Calls `build` with the tested target, and again for as long as it fails and the target has
// narrowed meanwhile: by self_test_plan, or by a kernel that takes fewer work-items than its
// device.
void build_for_tested_target(struct self_test *self_test,
                             void (*build)(void *context, struct target *target), void *context,
                             struct error *error);
