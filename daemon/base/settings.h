// What the server decides for its workers, and hands to them on their command line.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Which family of kernels a device runs.
enum kernel_family {
    KERNELS_AUTO,        // The best for the device, vendor-specific ones included.
    KERNELS_PORTABLE,    // The best for the device in plain OpenCL C.
    KERNELS_GPU,         // The portable GPU kernels, even on a CPU: for testing them.
    KERNELS_SM80,        // NVIDIA's sm_80 kernels, on any device where they pass their self-test.
    KERNELS_COOPERATIVE, // As KERNELS_GPU, with matmul_cooperative whether or not it is the faster.
};

static inline bool wants_gpu_kernels(enum kernel_family family) { return family >= KERNELS_GPU; }

// When the interpreter stands in for a job's kernels.
enum interpreter_use {
    INTERPRETER_AUTO, // While the kernels of a program's new size are compiled.
    INTERPRETER_NEVER,
    INTERPRETER_ALWAYS, // For testing it.
};

// Whom a worker serves, and so how far it is confined. See confinement.h.
enum privacy {
    PRIVACY_SHARED,      // Every client, with cld's kernels alone.
    PRIVACY_DEVICE_CODE, // One client, whose kernels run on a device of their own.
    PRIVACY_HOST_CODE,   // One client, whose kernels run in the worker's process.
};

struct worker_settings {
    const char *device_identity; // See struct listed_device.
    const char *icd_file;        // The only driver to load, or "".
    const char *cache_dir;       // Writable. A private worker makes its own.
    uint64_t cache_bytes;
    uint64_t device_memory;      // The most of the device's memory to use.
    uint32_t host_sharers;       // How many devices use the host's memory as theirs.
    uint64_t keep_warm_us;       // How long an unused program stays loaded.
    uint64_t weights_to_disk_us; // When a loaded program's constants move to a file. 0 is never.
    uint64_t hang_us;     // How long one slice, or the worker's silence, may last. 0 is for ever.
    uint64_t job_time_us; // The device's time that one job may take. 0 is no limit.
    uint64_t slice_us;    // The length of a slice, or 0 for what suits the device.
    int32_t matmul;       // CLD_MATMUL_AUTO, CLD_MATMUL_NATIVE or CLD_MATMUL_CLBLAST.
    int32_t kernels;      // An enum kernel_family.
    int32_t interpreter;  // An enum interpreter_use.
    int32_t busy_wait_us; // Or BUSY_WAIT_AUTO, which the server settles before a worker starts.
    int32_t privacy;      // An enum privacy.
    bool trusted;         // Its one client is served even if it cannot be confined.
};

enum { BUSY_WAIT_AUTO = -1 };

// A stream is a command queue of the device. Jobs run side by side on STREAM_COUNT streams, and the
// side stream does the work that prepares for them.
enum { STREAM_COUNT = 4, SIDE_STREAM = STREAM_COUNT };

// How long to poll before sleeping, since a processor that has slept takes about 0.1 ms to wake.
// With no job under way, the worker polls just long enough for a client to submit its next job.
static inline uint64_t busy_wait_ns(const struct worker_settings *settings, bool has_jobs) {
    enum { BETWEEN_JOBS_US = 200 };
    bool whole = has_jobs || settings->busy_wait_us < BETWEEN_JOBS_US;
    return (uint64_t)(whole ? settings->busy_wait_us : BETWEEN_JOBS_US) * 1000;
}
