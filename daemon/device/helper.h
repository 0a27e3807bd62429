// One helper process of compilers.h, as its worker sees it. helper_main.c is the other side.
//
// A helper has a thread and a socket for each build that it can do at once. Each socket gives an
// empty CompileResult when the device is open, and then answers each CompileOrder with a result.
#pragma once

#include "daemon/device/device.h"

// A helper's arguments are this flag, the indexes of its platform and device, and its thread count.
#define HELPER_FLAG "--internal-compiler"
// Its descriptors: a folder of its own, and then the sockets.
enum { HELPER_FOLDER = 3, HELPER_FIRST_LINK };
enum { MOST_HELPER_THREADS = 16 };

struct helper;

struct helper_limits {
    size_t memory;
    uint64_t stall_ns; // Without any processor time. 0 is for ever.
};

// It does not wait for the process to be ready. `folder` is made now, and removed with the helper.
struct helper *helper_new(const struct worker_settings *settings, const char *folder,
                          size_t threads, struct error *error);
void helper_free(struct helper *helper);

// One caller at a time may use each `thread`. A failure of either call ends the whole process.
bool helper_await_ready(struct helper *helper, size_t thread, struct helper_limits limits,
                        struct error *error);
// Free the result with message_free. NULL after a failure.
Cld__CompileResult *helper_build(struct helper *helper, size_t thread,
                                 const Cld__CompileOrder *order, struct helper_limits limits,
                                 struct error *error);

// False if the process has died or has lost its folder.
bool helper_is_usable(const struct helper *helper);
// Resident bytes, without the libraries that it shares.
size_t helper_memory(const struct helper *helper);
