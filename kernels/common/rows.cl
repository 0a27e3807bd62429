// Calls the generated function `compute` for every row of a reduction.
#if !ON_CPU
KERNEL {
    UNPACK_PARAMETERS
    local ulong scratch[256];
    // A spare team repeats the last row. Without steps, its totals could fail a check of an index.
    int item = get_local_id(0), shift = popcount(team - 1);
    index row = GROUP_ID * (get_local_size(0) >> shift) + (item >> shift);
    GROUP_STORES compute(ARGUMENTS, min(row, rows - 1), (item & (team - 1)) * LANES, scratch);
}
#else
KERNEL {
    UNPACK_PARAMETERS
    index first = GLOBAL_ID * units_each;
    MANY_STORES for (index row = first; row < min(first + units_each, units); row++)
        compute(ARGUMENTS, row, 0);
}
#endif
