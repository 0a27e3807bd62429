// Checks the handles that a job names, chooses its device, and sees that the worker has them all.
#pragma once

#include "daemon/server/clients/connection.h"

// Sets the job's device. `source_device` is another only for a copy between devices.
bool operands_resolve(struct connection *connection, struct object *job, const Cld__Submit *submit,
                      uint32_t *source_device, struct error *error);
// For a job that has been resolved: whether it reads only host data, and overwrites none of that.
bool operands_allow_retry(const struct object *job, const Cld__Submit *submit);
