// OpenCL's headers, and its error codes as cld's errors.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include "daemon/base/error.h"

// True for CL_SUCCESS. Otherwise it sets the error, with the failed `action` and the code's name.
bool opencl_check(cl_int code, const char *action, struct error *error);
const char *opencl_error_name(cl_int code);
