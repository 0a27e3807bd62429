// Calls the generated function `compute` for every row of a reduction.
#if !ON_CPU
KERNEL {
    UNPACK_PARAMETERS
    local ulong scratch[256];
    compute(ARGUMENTS, GROUP_ID, scratch);
}
#else
KERNEL {
    UNPACK_PARAMETERS
    index first = GLOBAL_ID * units_each;
    for (index row = first; row < min(first + units_each, units); row++) compute(ARGUMENTS, row, 0);
}
#endif
