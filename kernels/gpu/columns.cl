// Calls the generated function `compute` for reductions that run across memory. Neighbouring
// work-items take neighbouring points, so the members of a point's team lie apart.
KERNEL {
    UNPACK_PARAMETERS
    local ulong4 scratch[256];
    int item = get_local_id(0), width = get_local_size(0) / team;
    index point = (GROUP_ID * width + item % width) * LANES;
    // A spare team repeats the last point. Without steps, its totals could fail a check of an
    // index.
    point = min(point, points - LANES);
    compute(ARGUMENTS, point / columns, point % columns, LANES, item / width,
            (local ulong *)scratch);
}
