#include "daemon/worker/programs/instruction_sets.h"

enum { SM_80_FEATURES = FEATURE_SUBGROUP_SHUFFLE | FEATURE_ASYNC_COPY | FEATURE_MMA };

static const struct instruction_set sm_70 = {"sm_70", FEATURE_SUBGROUP_SHUFFLE};
static const struct instruction_set sm_80 = {"sm_80", SM_80_FEATURES};
static const struct instruction_set sm_90 = {"sm_90", SM_80_FEATURES | FEATURE_WGMMA};

static const struct instruction_set *of_nvidia(int capability) {
    if (capability == 90) return &sm_90; // Later GPUs have no wgmma.
    if (capability >= 80) return &sm_80;
    return capability >= 70 ? &sm_70 : NULL;
}

const struct instruction_set *instruction_set_of(const struct device_info *info,
                                                 enum kernel_family family) {
    if (family == KERNELS_SM80) return &sm_80;
    return family == KERNELS_AUTO ? of_nvidia(info->nvidia_capability) : NULL;
}
