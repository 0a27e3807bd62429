// Has the driver build programs in this process, from source or from a binary.
#pragma once

#include "daemon/device/device.h"
#include "daemon/device/opencl.h"

// Each makes the folders that a driver needs again, and fails if it could not write there now.
bool device_can_load(struct device *device, struct error *error);
bool device_can_compile(struct device *device, struct error *error);

// A program that is ready to run.
struct loaded_program {
    cl_program handle; // NULL after a failure.
    uint64_t number;   // From pocl_rename, or 0.
};

// Each returns NULL after a failure, with the build log in the error.
cl_program program_from_source(struct device *device, const char *source, const char *options,
                               struct error *error);
cl_program build_binary(struct device *device, const void *binary, size_t size, const char *options,
                        struct error *error);
// As build_binary, for a program that will run. It may change the binary, which stays valid.
struct loaded_program program_from_binary(struct device *device, void *binary, size_t size,
                                          const char *options, struct error *error);
// Empty if the driver gives no binary.
struct text program_binary(cl_program program);
struct text program_log(const struct device *device, cl_program program);
struct kernel *program_kernel(cl_program program, const char *name, struct error *error);

// These two enclose a build from source. source_build_begin returns the options to build with. With
// PoCL the program must be released before source_build_end, and only its binary is of use.
const char *source_build_begin(struct device *device, struct arena *arena, const char *options);
void source_build_end(struct device *device, const struct text *binary);
// A whole build from source, which keeps only the binary. The binary is empty after a failure.
struct text compile_to_binary(struct device *device, const char *source, const char *options,
                              struct error *error);
// Whether the source has PTX for sm_90a. Its program can then run only from the binary that
// compile_to_binary gives.
bool needs_retargeting(const char *source);
