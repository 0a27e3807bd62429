// Checks a call against its kernel's signature. Needs no device.
#pragma once

#include "daemon/device/module.h"
#include "daemon/worker/jobs/operand.h"

// The kernel's index in the build, or -1. Fails unless the call has as many arguments as the
// kernel has parameters.
int signature_find(const Cld__Build *build, const Cld__Call *call, struct error *error);

// `operands` has one for each argument. The device has `local_memory` bytes for each group.
bool signature_check(const Cld__Kernel *kernel, const Cld__Call *call,
                     const struct operand *operands, size_t local_memory, struct grid *grid,
                     struct error *error);
