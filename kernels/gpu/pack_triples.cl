// Packs x [rows][columns] as triples, padded with zeros. A work-item takes two rows of one column.
#include "common/batches.cl"
#include "common/triples.cl"

KERNEL {
    UNPACK_PARAMETERS
    index across = CEIL_DIV(columns, 8), steps = CEIL_DIV(rows, TRIPLE_STEP);
    index block = GLOBAL_ID / (TRIPLE_APART / 2), step = block / across, batch = step / steps;
    int item = GLOBAL_ID % (TRIPLE_APART / 2);
    index column = block % across * 8 + item / 4 % 8;
    index first = step % steps * TRIPLE_STEP + item / 32 * 8 + item % 4 * 2;
    if (batch >= batches) return;
    x += MATRIX(x, batch);
    FOR_UNROLLED (index row = first; row < first + 2; row++)
        write_triple(out + step * across * 3 * TRIPLE_APART + TRIPLE_AT(row, column),
                     row < rows && column < columns ? READ(x, row * x_3 + column * x_4) : 0);
}
