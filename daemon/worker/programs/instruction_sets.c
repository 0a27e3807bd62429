#include "daemon/worker/programs/instruction_sets.h"

#include <fnmatch.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

enum {
    SM_70_FEATURES = FEATURE_SUBGROUP_SHUFFLE | FEATURE_ORDERED_GROUPS,
    SM_80_FEATURES = SM_70_FEATURES | FEATURE_ASYNC_COPY | FEATURE_MMA | FEATURE_REDUX
};

static const struct instruction_set sm_70 = {"sm_70", SM_70_FEATURES};
static const struct instruction_set sm_80 = {"sm_80", SM_80_FEATURES};
static const struct instruction_set sm_90 = {"sm_90", SM_80_FEATURES | FEATURE_WGMMA};
static const struct instruction_set subgroups = {"subgroups", FEATURE_SUBGROUPS};

static bool has_extension(const struct device_info *info, const char *extension) {
    size_t length = strlen(extension);
    for (const char *at = info->description->extensions; (at = strstr(at, extension)); at += length)
        if (at[length] == ' ' || !at[length]) return true;
    return false;
}

// AMD's own driver names a device after its processor, such as gfx1100 or gfx90a:xnack-.
static bool is_amd_processor(const struct device_info *info, const char *pattern) {
    return has_extension(info, "cl_amd_device_attribute_query") &&
           !fnmatch(pattern, info->description->name, 0);
}

static bool runs_gpu_kernels(const struct device_info *info, enum kernel_family family) {
    return !info->vector_bytes || wants_gpu_kernels(family);
}

static const struct instruction_set *of_nvidia(int capability) {
    if (capability == 90) return &sm_90; // Later GPUs have no wgmma.
    if (capability >= 80) return &sm_80;
    return capability >= 70 ? &sm_70 : NULL;
}

const struct instruction_set *instruction_set_of(const struct device_info *info,
                                                 enum kernel_family family) {
    if (family == KERNELS_SM80) return &sm_80;
    if (family == KERNELS_AUTO && info->nvidia_capability)
        return of_nvidia(info->nvidia_capability);
    bool shuffles = has_extension(info, "cl_intel_subgroups") ||
                    has_extension(info, "cl_khr_subgroup_shuffle") ||
                    is_amd_processor(info, "gfx*");
    return shuffles && runs_gpu_kernels(info, family) ? &subgroups : NULL;
}

// The instruction with which an Intel or AMD GPU multiplies f16 into f32 sums, or 0.
static feature_set matrix_instruction_of(const struct device_info *info) {
    static const struct {
        const char *pattern;
        enum feature feature;
    } amd[] = {
        {"gfx90[8a]*", FEATURE_MFMA},     {"gfx9[45]?*", FEATURE_MFMA},
        {"gfx11??*", FEATURE_WMMA_RDNA3}, {"gfx120?*", FEATURE_WMMA_RDNA4},
        {"gfx906*", FEATURE_DOT2},        {"gfx101[12]*", FEATURE_DOT2},
        {"gfx103?*", FEATURE_DOT2},
    };
    for (size_t i = 0; i < LENGTH(amd); i++)
        if (is_amd_processor(info, amd[i].pattern)) return amd[i].feature;
    if (!has_extension(info, "cl_intel_subgroup_matrix_multiply_accumulate")) return 0;
    return info->least_subgroup_size == 8 ? FEATURE_XMX_8 : FEATURE_XMX_16;
}

// A CPU's driver does not tell of its instructions, but it runs on the daemon's own processor.
static bool has_vnni(int vector_bytes) {
#ifdef __x86_64__
    if (vector_bytes == 64) return __builtin_cpu_supports("avx512vnni");
    unsigned eax, ebx, ecx, edx;
    if (vector_bytes == 32 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx))
        return eax & bit_AVXVNNI;
#endif
    return false;
}

feature_set template_features_of(const struct device_info *info, enum kernel_family family) {
    if (family == KERNELS_PORTABLE) return 0;
    if (!runs_gpu_kernels(info, family)) return has_vnni(info->vector_bytes) ? FEATURE_VNNI : 0;
    return matrix_instruction_of(info) | (info->nvidia_capability >= 61 ? FEATURE_DP4A : 0);
}

// On Intel's GPUs a subgroup of 8 or more shares 4 or 8 KiB of registers.
bool has_few_registers(const struct device_info *info) { return info->least_subgroup_size >= 8; }
