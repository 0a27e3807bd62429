// Calls the generated function `compute` for every row of a reduction.
#if !ON_CPU
KERNEL {
    UNPACK_PARAMETERS
    local ulong scratch[256];
    // A team with no row goes through the barriers, but takes no step.
    int item = get_local_id(0), shift = popcount(team - 1);
    index row = GROUP_ID * (get_local_size(0) >> shift) + (item >> shift);
    MANY_STORES compute(ARGUMENTS, min(row, rows - 1),
                        row < rows ? (item & (team - 1)) * LANES : length, scratch);
}
#else
KERNEL {
    UNPACK_PARAMETERS
    index first = GLOBAL_ID * units_each;
    MANY_STORES for (index row = first; row < min(first + units_each, units); row++)
        compute(ARGUMENTS, row, 0);
}
#endif
