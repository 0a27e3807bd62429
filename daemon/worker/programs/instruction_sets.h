// Turns what a driver says of its vendor's instructions into the compiler's features. No other code
// decides by a vendor or a capability number which kernels a device gets.
#pragma once

#include "daemon/compiler/codegen/target.h"
#include "daemon/device/device.h"

struct instruction_set {
    const char *name;
    feature_set features;
};

// The richest instruction set that the device has and the family of kernels allows, or NULL. It
// changes the generated reductions too, so the self-test tries it before anything is planned.
const struct instruction_set *instruction_set_of(const struct device_info *info,
                                                 enum kernel_family family);
// The further features that only templates use, and that those templates' self-tests judge.
feature_set template_features_of(const struct device_info *info, enum kernel_family family);
// See struct target.
bool has_few_registers(const struct device_info *info);
