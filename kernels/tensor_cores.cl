// What the kernels for NVIDIA's tensor cores share. Both operands are 16-bit rows that run along the
// depth, aligned to 16 bytes and padded to them with zeros. OPERAND names their type.
#include "tiles.cl"

// Copies 16 bytes to local memory in the background, or zeros if they lie past the depth.
INLINE void copy16(uint to, global const ushort *row, index k, index depth) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                 "l"(row + (k < depth ? k : 0)), "r"(k < depth ? 16 : 0));
}

// Rows of sums in local memory are padded, so that storing them meets no bank conflict.
#define PITCH(width) ((width) + 8)

// Runs the epilogue on sums in local memory. A work-item takes a column, so warps write along rows.
INLINE void finish_rows(PARAMETERS, struct tile tile, local const float *sums, int height,
                        int width) {
    int item = get_local_id(0);
    if (tile.column + item >= columns) return;
    height = min(rows - tile.row, (index)height);
    _Pragma("unroll 8") for (int i = 0; i < height; i++)
        compute(ARGUMENTS, tile.batch, tile.row + i, tile.column + item, 1, sums[i * PITCH(width) + item]);
}
