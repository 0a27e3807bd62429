// Where a matrix starts in an operand with three batch axes.
#define MATRIX(x, batch)                                                                           \
    ((batch) / batches_2 / batches_1 * x##_0 + (batch) / batches_2 % batches_1 * x##_1 +           \
     (batch) % batches_2 * x##_2)
