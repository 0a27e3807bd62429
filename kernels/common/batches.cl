// The offset of matrix number `batch` in the operand x, which has three batch axes.
#define MATRIX(x, batch)                                                                           \
    ((batch) / batches_2 / batches_1 * x##_0 + (batch) / batches_2 % batches_1 * x##_1 +           \
     (batch) % batches_2 * x##_2)
