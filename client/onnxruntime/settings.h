// A session's settings, and its connection to the daemon.
#pragma once

#include "cld.h"
#include "client/onnxruntime/runtime.h"

enum { PROBLEM_SIZE = 1024 };

struct daemon {
    cld_client *client;
    cld_load_options load_options;
    cld_job_options job_options;
};

// `entries` are the configuration entries of the session's options. On failure, `problem` says why,
// and nothing is left to free.
bool daemon_connect(struct daemon *daemon, size_t count, const char *const *keys,
                    const char *const *values, char problem[PROBLEM_SIZE]);

// Waits for the job's end whatever signals come, as a run of ONNX Runtime does.
cld_status await_job(cld_job *job);

// For cld-exec, which has no session: connects as a session without options would. Returns 0, or 1
// and a message.
CLD_API int cld_provider_check(char *message, size_t size);
