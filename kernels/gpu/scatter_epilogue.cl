// For a kernel whose result holds the updates of a scatter: `update_count` rows of `row_length`
// elements, `pitch` apart from `first_update` on. It does what common/replace.cl does with few.
INLINE void scatter_element(PARAMETERS, index position, Update update) {
    index member = (position - first_update) / pitch, across = (position - first_update) % pitch;
    if (position < first_update || member >= update_count || across >= row_length) return;
    long at = READ(indices, member * indices_1);
    bool is_last = true;
    for (index later = member + 1; later < update_count; later++)
        is_last &= READ(indices, later * indices_1) != at;
    if (is_last && at >= 0 && at < target_rows && !HAS_FAILED)
        WRITE(target, at * row_length + across, update);
}

INLINE void scatter_vector(PARAMETERS, index position, index stride, PASTE(Update, 4) updates) {
    scatter_element(ARGUMENTS, position, updates.x);
    scatter_element(ARGUMENTS, position + stride, updates.y);
    scatter_element(ARGUMENTS, position + 2 * stride, updates.z);
    scatter_element(ARGUMENTS, position + 3 * stride, updates.w);
}
