// Admits vendor-specific kernels to a device only once they have matched the portable ones there.
#pragma once

#include "daemon/worker/state.h"

// For tasks. The newest of NVIDIA's instruction sets, up to the target's, whose kernels pass; else
// 0. The first call on a device compiles for seconds. The answer is then kept in the disk cache.
int vetted_capability(struct worker *worker);
