// For a kernel whose result holds the updates of a scatter: `update_count` rows of `row_length`
// elements, `update_pitch` apart from `first_update` on. Their indices are all different.

// Where in the target the result's element at `position` goes, or -1.
INLINE index place_in_target(PARAMETERS, index position) {
    unsigned index from_first = position - first_update;
    unsigned index member = from_first / (unsigned index)update_pitch;
    index across = from_first - member * update_pitch;
    if (position < first_update || member >= update_count || across >= row_length) return -1;
    long at = READ(indices, member * indices_1);
    return (at >= 0) & (at < target_rows) & !HAS_FAILED ? (index)at * row_length + across : -1;
}

INLINE void scatter_element(PARAMETERS, index position, Update update) {
    index place = place_in_target(ARGUMENTS, position);
    if (place >= 0) WRITE(target, place, update);
}

#if LANES > 1
INLINE void scatter_vector(PARAMETERS, index position, index stride, PASTE(Update, 4) updates) {
    if (ROWS_OF_VECTORS && stride == 1) {
        index place = place_in_target(ARGUMENTS, position);
        if (place >= 0) STORE(target, place, updates);
        return;
    }
    scatter_element(ARGUMENTS, position, updates.x);
    scatter_element(ARGUMENTS, position + stride, updates.y);
    scatter_element(ARGUMENTS, position + 2 * stride, updates.z);
    scatter_element(ARGUMENTS, position + 3 * stride, updates.w);
}
#endif
