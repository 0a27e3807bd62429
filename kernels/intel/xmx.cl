// gpu/matmul_cooperative.cl by the XMX units of Intel's GPUs, with subgroups of 8 or of 16. A lane
// holds one column of the right operand and of the sums, and its share of each row of the left.
#define M 8
#define N SUBGROUP
#define K 16
#define SLICE 16
#define SUM_COUNT 8
#define SUM_ROW(lane, n) (n)
#define SUM_COLUMN(lane, n) (lane)
#define KERNEL_ATTRIBUTES __attribute__((intel_reqd_sub_group_size(SUBGROUP)))
#define multiply intel_sub_group_f16_f16_matrix_mad_k16

typedef int8 Right;
typedef float8 Sums;

// A fragment is dense in local memory, so one block read deals it out to the lanes.
#if SUBGROUP == 8
typedef int8 Left;
#define load_left(at, pitch, lane) as_int8(intel_sub_group_block_read8((local const uint *)(at)))
#else
typedef short8 Left;
#define load_left(at, pitch, lane) as_short8(intel_sub_group_block_read_us8(at))
#endif

INLINE Right load_right(local const ushort *at, int pitch, int lane) {
    local const int4 *column = (local const int4 *)(at + lane * SLICE);
    return (Right)(column[0], column[1]);
}
