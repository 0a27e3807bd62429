// What the server decides for its workers, and hands to them on their command line.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Which family of kernels a device runs.
enum kernel_family {
    KERNELS_AUTO,     // The best for the device, vendor-specific ones included.
    KERNELS_PORTABLE, // The best for the device in plain OpenCL C.
    KERNELS_GPU,      // The portable GPU kernels, even on a CPU: for checking them.
    KERNELS_SM80,     // Those for NVIDIA's sm_80, on any device where they pass their check.
};

static inline bool wants_gpu_kernels(enum kernel_family family) { return family >= KERNELS_GPU; }

// Whom a worker serves, and how far it is shut in. See confinement.h.
enum privacy {
    PRIVACY_SHARED,
    PRIVACY_DEVICE_CODE, // One client, whose kernels run on a device of their own.
    PRIVACY_HOST_CODE,   // One client, whose kernels run in the worker's process.
};

struct worker_settings {
    uint32_t platform_index, device_index; // In the order of the ICD loader.
    const char *icd_file;                  // The only driver to load, or "".
    const char *cache_dir;                 // Writable. A private worker makes its own.
    uint64_t cache_bytes;
    uint64_t device_memory; // The most to use of it.
    uint32_t host_sharers;  // The devices whose memory is the host's.
    uint64_t keep_warm_us;
    uint64_t hang_us;     // How long one slice, or the worker's silence, may last. 0 is for ever.
    uint64_t job_time_us; // Of the device, for one job. Likewise.
    uint64_t slice_us;    // 0 for what suits the device.
    int32_t matmul;       // CLD_MATMUL_AUTO, CLD_MATMUL_NATIVE or CLD_MATMUL_CLBLAST.
    int32_t kernels;      // An enum kernel_family.
    int32_t busy_wait_us; // Or BUSY_WAIT_AUTO, which the server settles before a worker starts.
    int32_t privacy;      // An enum privacy.
    bool trusted;         // Its one client is served even if it cannot be shut in.
};

enum { BUSY_WAIT_AUTO = -1 };

// The queues of a device on which jobs run side by side. One more is for work that prepares them.
enum { STREAM_COUNT = 4, SIDE_STREAM = STREAM_COUNT };

// How long to poll before sleeping, since a processor that has slept takes about 0.1 ms to wake.
// With no job under way, it is just long enough for a client to follow one job with the next.
static inline uint64_t busy_wait_ns(const struct worker_settings *settings, bool has_jobs) {
    enum { BETWEEN_JOBS_US = 200 };
    bool whole = has_jobs || settings->busy_wait_us < BETWEEN_JOBS_US;
    return (uint64_t)(whole ? settings->busy_wait_us : BETWEEN_JOBS_US) * 1000;
}
