// Which features a device is offered, before the self-test.
#include "daemon/worker/programs/instruction_sets.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

#define DEVICE(name_, extensions_, ...)                                                            \
    (&(struct device_info){&(Cld__Device){.name = name_, .extensions = extensions_}, __VA_ARGS__})
#define AMD(name) DEVICE(name, "cl_khr_subgroups cl_amd_device_attribute_query")
#define ARC(size)                                                                                  \
    DEVICE("Arc", "cl_intel_subgroups cl_intel_subgroup_matrix_multiply_accumulate",               \
           .least_subgroup_size = size)

static const struct instruction_set *set_of(int capability, enum kernel_family family) {
    return instruction_set_of(DEVICE("", "", .nvidia_capability = capability), family);
}

TEST(a_capability_gives_the_features_of_its_generation) {
    assert_null(set_of(0, KERNELS_AUTO));
    assert_null(set_of(61, KERNELS_AUTO));
    assert_int_equal(set_of(75, KERNELS_AUTO)->features,
                     FEATURE_SUBGROUP_SHUFFLE | FEATURE_ORDERED_GROUPS);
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

TEST(subgroups_need_shuffles_and_the_kernels_for_gpus) {
    assert_int_equal(instruction_set_of(ARC(8), KERNELS_PORTABLE)->features, FEATURE_SUBGROUPS);
    assert_non_null(instruction_set_of(AMD("gfx900"), KERNELS_AUTO));
    assert_non_null(instruction_set_of(DEVICE("", "cl_khr_subgroup_shuffle"), KERNELS_AUTO));
    assert_null(instruction_set_of(DEVICE("", "cl_khr_subgroup_shuffle_relative"), KERNELS_AUTO));
    const struct device_info *processor = DEVICE("", "cl_intel_subgroups", .vector_bytes = 32);
    assert_null(instruction_set_of(processor, KERNELS_AUTO));
    assert_non_null(instruction_set_of(processor, KERNELS_GPU));
}

static bool offers(const struct device_info *info, enum feature feature) {
    return template_features_of(info, KERNELS_AUTO) & feature;
}

TEST(each_generation_has_its_matrix_instruction) {
    assert_true(offers(ARC(8), FEATURE_XMX_8));
    assert_true(offers(ARC(16), FEATURE_XMX_16));
    assert_true(offers(AMD("gfx1030"), FEATURE_DOT2));
    assert_true(offers(AMD("gfx1103"), FEATURE_WMMA_RDNA3));
    assert_true(offers(AMD("gfx1201"), FEATURE_WMMA_RDNA4));
    assert_true(offers(AMD("gfx90a:sramecc+:xnack-"), FEATURE_MFMA));
    assert_true(offers(AMD("gfx942"), FEATURE_MFMA));
    assert_false(offers(AMD("gfx90c"), FEATURE_MFMA | FEATURE_DOT2));
    assert_false(offers(DEVICE("gfx1100", ""), FEATURE_WMMA_RDNA3));
    assert_false(template_features_of(ARC(8), KERNELS_PORTABLE) & FEATURE_XMX_8);
}

int main(void) { return run_tests_between(NULL, NULL); }
