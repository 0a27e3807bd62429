// Fragments for gpu/matmul_cooperative.cl on GPUs with no matrix instruction. Each of 32 work-items
// has one sum, and reads its own row and column.
#define M 8
#define N 4
#define K 4
#define SLICE 8
#define SUM_COUNT 1
#define SUM_ROW(lane, n) ((lane) / N)
#define SUM_COLUMN(lane, n) ((lane) % N)
#define KERNEL_ATTRIBUTES

typedef uint2 Left, Right;
typedef float Sums;

INLINE Left load_left(local const ushort *at, int pitch, int lane) {
    return *(local const Left *)(at + SUM_ROW(lane, 0) * SLICE);
}

INLINE Right load_right(local const ushort *at, int pitch, int lane) {
    return *(local const Right *)(at + SUM_COLUMN(lane, 0) * SLICE);
}
