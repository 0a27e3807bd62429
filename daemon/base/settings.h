// What the server decides for its workers, and hands to them on their command line.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Which family of kernels a device runs.
enum kernel_family {
    KERNELS_AUTO,     // The best for the device, vendor-specific ones included.
    KERNELS_PORTABLE, // The best for the device in plain OpenCL C.
    KERNELS_GPU,      // The portable GPU kernels, even on a CPU: for checking them.
};

struct worker_settings {
    uint32_t platform_index, device_index; // In the order of the ICD loader.
    const char *cache_dir;                 // Exists, and is writable.
    uint64_t cache_bytes;
    int32_t matmul; // CLD_MATMUL_AUTO, CLD_MATMUL_NATIVE or CLD_MATMUL_CLBLAST.
    enum kernel_family kernels;
};
