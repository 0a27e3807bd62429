// Which features a device is offered, before the self-test.
#include "daemon/worker/programs/instruction_sets.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

static const struct instruction_set *set_of(int capability, enum kernel_family family) {
    return instruction_set_of(&(struct device_info){.nvidia_capability = capability}, family);
}

TEST(a_capability_gives_the_features_of_its_generation) {
    assert_null(set_of(0, KERNELS_AUTO));
    assert_null(set_of(61, KERNELS_AUTO));
    assert_int_equal(set_of(75, KERNELS_AUTO)->features, FEATURE_SUBGROUP_SHUFFLE);
    assert_int_equal(set_of(80, KERNELS_AUTO)->features, ampere.features);
    assert_int_equal(set_of(89, KERNELS_AUTO)->features, ampere.features);
    assert_int_equal(set_of(90, KERNELS_AUTO)->features, hopper.features);
    assert_int_equal(set_of(100, KERNELS_AUTO)->features, ampere.features);
}

TEST(the_family_of_kernels_overrules_the_device) {
    assert_null(set_of(90, KERNELS_PORTABLE));
    assert_null(set_of(90, KERNELS_GPU));
    assert_string_equal(set_of(90, KERNELS_SM80)->name, "sm_80");
    assert_string_equal(set_of(0, KERNELS_SM80)->name, "sm_80");
}

int main(void) { return run_tests_between(NULL, NULL); }
