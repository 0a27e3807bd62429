// What the compiler knows of a device, and of a program's options.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cld.h"

struct target {
    const char *name;
    int vector_bytes; // Of a CPU's registers. 0 selects the GPU kernels.
    int compute_units;
    int max_group_size;
    int nvidia_capability; // 90 for sm_90; 0 where inline PTX is not to be used.
    bool has_f64;
};

// Products that are alike enough to share one measurement: each size is rounded to a power of two.
struct product_kind {
    cld_type type;
    int32_t batch_log2, rows_log2, columns_log2, depth_log2;
};

struct compile_options {
    const struct target *target;
    int32_t precision;
    int32_t matmul;
    // Decides for CLD_MATMUL_AUTO, at once. May be NULL.
    bool (*prefers_clblast)(void *context, const struct product_kind *kind);
    void *context;
};
