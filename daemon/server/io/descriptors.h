// The process's limit on file descriptors, and checks on the descriptors that clients send.
#pragma once

#include <stdint.h>

#include "daemon/base/error.h"

void descriptors_raise_limit(void);
// How many descriptors clients may make the server hold: the limit, less RESERVED_DESCRIPTORS.
uint64_t descriptors_capacity(void);
// Whether keeping `fd` open would use one of the RESERVED_DESCRIPTORS.
bool descriptor_is_reserved(int fd);

// A blob must be immutable, since its constants are hashed and used without a copy.
bool descriptor_check_blob(int fd, struct error *error);
// Shared memory must keep its `size`, or a worker that has mapped it would fault.
bool descriptor_check_shared(int fd, uint64_t size, struct error *error);
