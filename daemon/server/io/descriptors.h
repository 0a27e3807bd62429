// The process's stock of descriptors, and checks on those that clients send.
#pragma once

#include <stdint.h>

#include "daemon/base/error.h"

void descriptors_raise_limit(void);
// How many there are for clients.
uint64_t descriptors_capacity(void);
// Whether holding on to `fd` would eat into the reserve.
bool descriptor_is_reserved(int fd);

// A blob must stay as it is for good, since its constants are hashed and used without a copy.
bool descriptor_check_blob(int fd, struct error *error);
// Shared memory must keep its `size`, or a worker that has mapped it would fault.
bool descriptor_check_shared(int fd, uint64_t size, struct error *error);
