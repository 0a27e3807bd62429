// Calls the generated function `compute` at every point of rows x columns.
#if !ON_CPU
KERNEL {
    UNPACK_PARAMETERS
    index point = GLOBAL_ID * LANES;
    if (point < points) compute(ARGUMENTS, point / columns, point % columns, LANES);
}
#else
// A unit of work is up to `span` columns of one row.
KERNEL {
    UNPACK_PARAMETERS
    index spans = CEIL_DIV(columns, span), first = GLOBAL_ID * units_each;
    MANY_STORES for (index unit = first; unit < min(first + units_each, units); unit++) {
        index row = unit / spans, start = unit % spans * span, end = min(start + span, columns);
        for (index column = start; column < end; column += LANES)
            compute(ARGUMENTS, row, column, min(end - column, (index)LANES));
    }
}
#endif
