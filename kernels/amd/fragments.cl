// What AMD's 16 x 16 x 16 matrix instructions share. Lane n holds a part of row n % 16 of the left
// operand, and of column n % 16 of the right operand and of the sums.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define M 16
#define N 16
#define K 16
#define SLICE 8
#define SUM_COUNT (M * N / SUBGROUP)
#define SUM_COLUMN(lane, n) ((lane) % 16)
#define KERNEL_ATTRIBUTES
#define load_right load_left
