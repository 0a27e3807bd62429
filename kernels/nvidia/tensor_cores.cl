// What the kernels for NVIDIA's tensor cores share. Operands are rows that are aligned to 16 bytes,
// which is a chunk, and padded to them with zeros. OPERAND names their type, which has 16 bits
// unless INT8 is defined.
#include "gpu/pairs.cl"
#include "gpu/tiles.cl"

#include "common/windows.cl"

// NVIDIA's compiler takes a plain `unroll` as a hint. A loop that it leaves rolled sends its arrays
// to memory.
#undef FOR_UNROLLED
#define FOR_UNROLLED _Pragma("clang loop unroll(full)") for

// Keeps a value in its register, where the compiler would compute it again in every step of a loop.
#define KEEP(operand) asm volatile("" : operand)

// CHUNK is the number of elements in a chunk. One instruction takes a depth of two chunks.
#ifdef INT8
#define CHUNK 16
#define Accumulator int
#define SUM_REGISTER "+r"
#define MMA_FORM "m16n8k32.row.col.s32." OPERAND ".s8.s32"
#else
#define CHUNK 8
#define Accumulator float
#define SUM_REGISTER "+f"
#define MMA_FORM "m16n8k16.row.col.f32." OPERAND "." OPERAND ".f32"
#endif
#define Accumulator2 PASTE(Accumulator, 2)
#define Accumulator4 PASTE(Accumulator, 4)

// Copies 16 bytes to local memory in the background, or zeros if they are not `real`. The address
// is then not read.
#define copy16(to, base, at, real)                                                                 \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(base + (at)),      \
                 "r"((real) ? 16 : 0))

// As copy16, for a chunk of the left operand, which may lie in the padding of an image.
#if defined(INT8) && WINDOWS
#define copy_left(to, at, real, inside)                                                            \
    if (FILLER && !(inside))                                                                       \
        asm volatile("st.shared.v4.b32 [%0], {%1,%1,%1,%1};" ::"r"(to),                            \
                     "r"((uint)(FILLER & 0xFF) * 0x01010101u)                                      \
                     : "memory");                                                                  \
    else copy16(to, a, at, (real) && (inside))
#else
#define copy_left(to, at, real, inside) copy16(to, a, at, (real) && (inside))
#endif

#define COMMIT_COPIES asm volatile("cp.async.commit_group;")
#define AWAIT_COPIES(still_going)                                                                  \
    asm volatile("cp.async.wait_group %0;" ::"n"(still_going) : "memory")

#define LDMATRIX(r, address, how)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];"            \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                                  \
                 : "r"(address))

#define MMA(d, a, b0, b1)                                                                          \
    asm volatile("mma.sync.aligned." MMA_FORM " "                                                  \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                           \
                 : SUM_REGISTER(d[0]), SUM_REGISTER(d[1]), SUM_REGISTER(d[2]), SUM_REGISTER(d[3])  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// Rows of sums in local memory are padded, so that storing them meets no bank conflict.
#define PITCH(width) ((width) + 8)

// Runs the epilogue on sums in local memory, so that warps read and write along rows.
INLINE void finish_tile(PARAMETERS, struct tile tile, local const Accumulator *sums, int tile_rows,
                        int tile_columns, int items) {
    int lanes = COMPUTES_VECTORS ? LANES : 1, across = (tile_columns >> HALVED) / lanes,
        teams = items / across;
    int j = NTH_COMPUTED(get_local_id(0) % across * lanes),
        end = min(rows - tile.row, (index)tile_rows);
    if (tile.column + j >= columns) return;
    MANY_STORES
#pragma unroll 4
    for (int i = get_local_id(0) / across; i < end; i += teams) {
        local const Accumulator *line = sums + i * PITCH(tile_columns);
#if COMPUTES_VECTORS
        compute(ARGUMENTS, tile.batch, tile.row + i, tile.column + j, 4,
                *(local const Accumulator4 *)(line + j)
                    AND_PARTNER(*(local const Accumulator4 *)(line + (j ^ PAIR))));
#else
        compute(ARGUMENTS, tile.batch, tile.row + i, tile.column + j, 1,
                line[j] AND_PARTNER(line[j ^ PAIR]));
#endif
    }
}
