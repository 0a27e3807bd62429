// What the compiler knows of a device, and of a program's options.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cld.h"

// Instructions beyond OpenCL C 1.2. The worker gives a target the features that its device has,
// once their kernels pass the self-test.
enum feature {
    FEATURE_SUBGROUP_SHUFFLE = 1 << 0, // shfl.sync, within subgroups of 32 work-items.
    FEATURE_ASYNC_COPY = 1 << 1,       // cp.async: 16 bytes from global to local memory.
    FEATURE_MMA = 1 << 2,              // mma.sync m16n8k16 on f16 and bf16, with ldmatrix.
    FEATURE_WGMMA = 1 << 3,            // wgmma m64nNk16 on f16 and bf16, by four subgroups.
    FEATURE_SUBGROUPS = 1 << 4,        // Shuffles within subgroups of the driver's own size.

    // Products of f16 with sums in f32. A device has one of these at most.
    FEATURE_XMX_8 = 1 << 5,      // Intel's DPAS, by subgroups of 8.
    FEATURE_XMX_16 = 1 << 6,     // Intel's DPAS, by subgroups of 16.
    FEATURE_DOT2 = 1 << 7,       // AMD's v_dot2_f32_f16.
    FEATURE_WMMA_RDNA3 = 1 << 8, // AMD's v_wmma_f32_16x16x16_f16, with each operand held twice.
    FEATURE_WMMA_RDNA4 = 1 << 9, // AMD's v_wmma_f32_16x16x16_f16.
    FEATURE_MFMA = 1 << 10,      // AMD's v_mfma_f32_16x16x16f16.

    // Dot products of four bytes.
    FEATURE_DP4A = 1 << 11, // NVIDIA's dp4a.
    FEATURE_VNNI = 1 << 12, // x86's vpdpbusd, on vectors of the device's width.

    FEATURE_REDUX = 1 << 13, // redux.sync: the maximum over any work-items of a subgroup.

    // Work-groups start in the order of their numbers, and each that has started makes progress.
    // So a work-group may wait for an earlier one.
    FEATURE_ORDERED_GROUPS = 1 << 16,
};

typedef uint32_t feature_set;
// A bit for each template and form of product. See templates/template_use.h.
typedef uint64_t use_set;
// The last bit stands for the kernels of recurrent layers, which are no templates.
#define RECURRENCE_USE ((use_set)1 << 63)

struct target {
    const char *name;
    int vector_bytes; // The width of a CPU's vector registers. 0 selects the kernels for GPUs.
    int compute_units;
    int max_group_size;
    feature_set features;
    bool has_f64;
    uint64_t max_allocation;  // The bytes of one buffer of the driver's, or 0 for no limit.
    use_set rejected;         // The templates that have failed the self-test on this device.
    bool has_few_registers;   // A work-item has 64 to 128, and not 256.
    bool prefers_challengers; // For testing them: they need not win a trial. See struct tiling.
};

static inline bool is_cpu(const struct target *target) { return target->vector_bytes > 0; }

static inline bool has_features(const struct target *target, feature_set features) {
    return (target->features & features) == features;
}

struct launch;
struct product_kind;

struct compile_options {
    const struct target *target;
    int32_t precision; // CLD_PRECISION_
    int32_t matmul;    // CLD_MATMUL_
    // Under CLD_MATMUL_AUTO, gives the tuner's choice for a product, without waiting. May be NULL.
    // See templates/tuning.h.
    int (*choose)(void *context, const struct product_kind *kind);
    void *context;
    // If set, the interpreter stands in for the kernels that this says would need the compiler.
    bool (*is_compiled)(void *device, const struct launch *launch);
    void *device;
    size_t fewest_interpreted; // The interpreter stands in for at least this many kernels, or none.
    bool is_first_plan;        // No earlier plan of the program has made its constants.
    // An earlier plan of the program was validated after every pass. So this one is validated only
    // where its nodes are final, and where its groups are.
    bool is_further_size;
    struct expression_cache *expressions; // The program's, or NULL. It only saves time.
};
