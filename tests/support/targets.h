// Devices to plan for, with none at hand.
#pragma once

#include "daemon/compiler/codegen/target.h"

enum {
    AMPERE_FEATURES = FEATURE_SUBGROUP_SHUFFLE | FEATURE_ORDERED_GROUPS | FEATURE_ASYNC_COPY |
                      FEATURE_MMA | FEATURE_REDUX
};

static const struct target cpu = {"a CPU", 32, 4, 4096, .has_f64 = true};
static const struct target vnni_cpu = {"a CPU with VNNI", 64, 4, 4096, FEATURE_VNNI, true};
static const struct target portable_gpu = {"a GPU", 0, 20, 256};
static const struct target ampere = {"an Ampere GPU", 0, 108, 1024, AMPERE_FEATURES, true};
static const struct target hopper = {
    "a Hopper GPU", 0, 132, 1024, AMPERE_FEATURES | FEATURE_WGMMA, true};
