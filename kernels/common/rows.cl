// Calls the generated function `compute` for every row of a reduction.
#if !ON_CPU
kernel void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local ulong scratch[256];
    compute(ARGUMENTS, GROUP_ID, scratch);
}
#else
kernel void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    index first = get_global_id(0) * units_each;
    for (index row = first; row < min(first + units_each, units); row++) compute(ARGUMENTS, row, 0);
}
#endif
