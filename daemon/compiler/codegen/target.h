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

static inline bool is_cpu(const struct target *target) { return target->vector_bytes > 0; }

enum { LONGEST_COLUMN = 4096 }; // The most elements that one work-item reduces.

struct product_sizes {
    int64_t batches, rows, columns, depth;
};

// Products that are alike enough to share one measurement. Their sizes are rounded.
struct product_kind {
    cld_type type;
    int32_t kernel; // The default one.
    struct product_sizes sizes;
};

// Any greater choice is 1 + an index into the table of tiles.
enum { CHOICE_CLBLAST = -1, CHOICE_DEFAULT };

struct compile_options {
    const struct target *target;
    int32_t precision;
    int32_t matmul;
    // Decides for CLD_MATMUL_AUTO, at once. May be NULL.
    int (*choose)(void *context, const struct product_kind *kind);
    void *context;
};
