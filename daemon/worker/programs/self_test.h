// Admits the kernels that need a feature beyond OpenCL C only once they have matched the portable
// kernels on the device. Each template gives the problem on which it is tested.
#pragma once

#include "daemon/worker/execution/side_stream.h"

struct self_test *self_test_new(struct side_stream *side_stream);
void self_test_free(struct self_test *self_test);

// The worker's target, with the features whose kernels pass. For tasks, since the first call on a
// device compiles for seconds. The disk cache then keeps the verdict.
const struct target *tested_target(struct self_test *self_test);
