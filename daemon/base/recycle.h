// Allocating the objects of a job through a recycler (proto/recycler.h).
#pragma once

#include <string.h>

#include "daemon/base/allocate.h"
#include "proto/recycler.h"

// As `allocate`. Release the result with recycler_give.
static inline void *allocate_recycled(struct recycler *recycler, size_t size) {
    void *block = recycler_take(recycler, size);
    return block ? memset(block, 0, size) : allocate(1, size);
}
