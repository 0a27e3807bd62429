// Subgroups of whatever size the driver gives a kernel, for COMBINE_ACROSS.
#ifdef __AMDGCN__
// AMD's driver has no extension for shuffles. A wavefront of 64 serves as two subgroups.
#define SUBGROUP_SIZE 32
#define SUBGROUP_ID (get_local_id(0) / 32)
#define shuffle_xor(bits, apart)                                                                   \
    __builtin_amdgcn_ds_bpermute((get_local_id(0) ^ (apart)) % 64 * 4, bits)
#else
#define SUBGROUP_SIZE ((int)get_sub_group_size())
#define SUBGROUP_ID get_sub_group_id()
#ifdef cl_intel_subgroups
#define shuffle_xor intel_sub_group_shuffle_xor
#else
// A driver that has these functions declares them only for later versions of OpenCL C.
__attribute__((overloadable)) uint get_sub_group_size(void);
__attribute__((overloadable)) uint get_sub_group_id(void);
__attribute__((overloadable, convergent)) uint sub_group_shuffle_xor(uint bits, uint apart);
#define shuffle_xor sub_group_shuffle_xor
#endif
#endif
