// Packs x [rows][columns] as [columns / panel][rows][panel], for matmul_cpu.cl. The last panel is
// filled up with copies of the last column. A work-item takes BLOCK rows of one panel.
#include "common/batches.cl"

KERNEL {
    UNPACK_PARAMETERS
    index panels = CEIL_DIV(columns, panel), blocks = CEIL_DIV(rows, BLOCK), item = GLOBAL_ID;
    index at = item % panels, first = item / panels % blocks * BLOCK,
          batch = item / panels / blocks;
    x += MATRIX(x, batch);
    out += (batch * panels + at) * rows * panel;
    for (index row = first; row < min(first + BLOCK, rows); row++)
        for (index j = 0; j < panel; j += LANES) {
            index column = min(at * panel + j, columns - 1);
            int count = min(columns - column, (index)LANES);
            STORE(out, row * panel + j, LOAD(x, row * x_3 + column * x_4, x_4, count));
        }
}
