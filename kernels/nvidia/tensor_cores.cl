// What the kernels for NVIDIA's tensor cores share. Operands are 16-bit rows, aligned to 16 bytes
// and padded to them with zeros. OPERAND names their type.
#include "gpu/tiles.cl"

#include "common/windows.cl"

// NVIDIA's compiler takes a plain `unroll` as a hint. A loop that it leaves rolled sends its arrays
// to memory.
#undef FOR_UNROLLED
#define FOR_UNROLLED _Pragma("clang loop unroll(full)") for

// Keeps a value in its register, where the compiler would compute it again in every step of a loop.
#define KEEP(operand) asm volatile("" : operand)

// Copies 16 bytes to local memory in the background, or zeros if they are not `real`. The address
// is then not read.
#define copy16(to, base, at, real)                                                                 \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(base + (at)),      \
                 "r"((real) ? 16 : 0))

#define COMMIT_COPIES asm volatile("cp.async.commit_group;")
#define AWAIT_COPIES(still_going)                                                                  \
    asm volatile("cp.async.wait_group %0;" ::"n"(still_going) : "memory")

#define LDMATRIX(r, address, how)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];"            \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                                  \
                 : "r"(address))

#define MMA(d, a, b0, b1)                                                                          \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND "." OPERAND ".f32 "              \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                           \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// Rows of sums in local memory are padded, so that storing them meets no bank conflict.
#define PITCH(width) ((width) + 8)

// Runs the epilogue on sums in local memory, so that warps read and write along rows.
INLINE void finish_tile(PARAMETERS, struct tile tile, local const float *sums, int tile_rows,
                        int tile_columns, int items) {
    int lanes = COMPUTES_VECTORS ? LANES : 1, teams = items * lanes / tile_columns;
    int j = get_local_id(0) * lanes % tile_columns, end = min(rows - tile.row, (index)tile_rows);
    if (tile.column + j >= columns) return;
#pragma unroll 4
    for (int i = get_local_id(0) * lanes / tile_columns; i < end; i += teams) {
        local const float *sum = sums + i * PITCH(tile_columns) + j;
#if COMPUTES_VECTORS
        compute(ARGUMENTS, tile.batch, tile.row + i, tile.column + j, 4,
                *(local const float4 *)sum);
#else
        compute(ARGUMENTS, tile.batch, tile.row + i, tile.column + j, 1, *sum);
#endif
    }
}
