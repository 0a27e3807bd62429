// The capability "own_kernels": which clients may bring OpenCL C, and so get private workers.
#pragma once

#include "daemon/server/clients/connection.h"

// Whether the account's policy allows this client its own kernels.
bool own_kernels_are_allowed(const struct connection *connection, struct error *error);
// Gives the client private workers, if its policy, its quota and this system allow that.
bool own_kernels_grant(struct connection *connection, struct error *error);
