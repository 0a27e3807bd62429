// NewTensor and OpenTensor: a resident tensor that is new, or that was published under a name.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_new_tensor, serve_open_tensor;
fail_function fail_new_tensor, fail_open_tensor;
