// One process of compiler_pool.h, as its worker sees it. compiler_main.c is the other side.
//
// A compiler has a thread and a socket for each build that it can do at once. Each socket gives an
// empty CompileResult when the device is open, and then answers each CompileOrder with a result.
#pragma once

#include "daemon/device/device.h"

// A compiler's arguments are this flag, the identity of its device, and its thread count.
#define COMPILER_FLAG "--internal-compiler"
// The descriptors that a compiler inherits: a folder of its own, and then the sockets.
enum { COMPILER_FOLDER_FD = 3, COMPILER_FIRST_LINK_FD };
enum { MOST_COMPILER_THREADS = 16 };

struct compiler_process;

struct build_limits {
    size_t memory;
    uint64_t stall_ns; // The longest to go without any processor time. 0 is for ever.
};

// Starts the process, and does not wait until it is ready. `folder` is made now, and is removed
// when the process is freed.
struct compiler_process *compiler_process_new(const struct worker_settings *settings,
                                              const char *folder, size_t threads,
                                              struct error *error);
void compiler_process_free(struct compiler_process *process);
// Ends the process, even in the middle of a build, and waits until it has ended.
void compiler_process_kill(const struct compiler_process *process);

// One caller at a time may use each `thread`. A failure of either function ends the whole process.
bool compiler_process_await_ready(struct compiler_process *process, size_t thread,
                                  struct build_limits limits, struct error *error);
// Free the result with message_free. NULL after a failure.
Cld__CompileResult *compiler_process_build(struct compiler_process *process, size_t thread,
                                           const Cld__CompileOrder *order,
                                           struct build_limits limits, struct error *error);

// False if the process has died or has lost its folder.
bool compiler_process_is_usable(const struct compiler_process *process);
// The process's resident bytes, without the libraries that it shares.
size_t compiler_process_memory(const struct compiler_process *process);
