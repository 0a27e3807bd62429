// Products whose windows are turned: the gradients of convolutions' weights. Each call leaves the
// product as it is, or makes it a copy of new nodes whose product has no kernel yet.
#pragma once

#include "daemon/compiler/ir/builder.h"

// For a kernel that reads such windows itself, `run` channels at a time.
void align_turned_windows(tensor product, int64_t run);
// For any other.
void turn_windows_back(tensor product);
