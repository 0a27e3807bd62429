// Admits a vendor's kernels to a device only once they have matched the portable kernels there.
#pragma once

#include "daemon/worker/execution/side_stream.h"

struct self_test *self_test_new(struct side_stream *side_stream);
void self_test_free(struct self_test *self_test);

// The worker's target, less the features whose kernels fail. For tasks, since the first call on a
// device compiles for seconds. The disk cache then keeps the verdict.
const struct target *tested_target(struct self_test *self_test);
