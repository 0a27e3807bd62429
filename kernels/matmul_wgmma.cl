// A product with Hopper's wgmma instructions. Two warpgroups compute a 128 x 256 tile, and the depth
// advances by 64 through four stages of local memory.
//
// NVIDIA's OpenCL compiler targets sm_90, where wgmma is refused. Those instructions pass through it
// as marked comments, which daemon/device/build.c uncovers as it retargets the PTX to sm_90a.
#include "tensor_cores.cl"

#define STAGES 4
#define STAGE_BYTES 49152
#define B_OFFSET 16384

// An operand in local memory: rows of 128 bytes under the 128-byte swizzle.
INLINE ulong descriptor(uint address) {
    return ((address & 0x3FFFF) >> 4) | (1UL << 16) | (64UL << 32) | (1UL << 62);
}

#define FETCH(step) \
    if ((step) * 64 < depth) { \
        uint to = slot + (step) % STAGES * STAGE_BYTES; \
        index k = (step) * 64 + (item & 7) * 8; \
        UNROLL for (int i = 0; i < 4; i++) copy16(to + i * 4096, a + a_rows[i], k, depth); \
        UNROLL for (int i = 0; i < 8; i++) copy16(to + B_OFFSET + i * 4096, b + b_rows[i], k, depth); \
    } \
    asm volatile("cp.async.commit_group;")

#define F4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define F16(d, i) F4(d, i), F4(d, i + 4), F4(d, i + 8), F4(d, i + 12)
#define F64(d, i) F16(d, i), F16(d, i + 16), F16(d, i + 32), F16(d, i + 48)
#define WGMMA(d, a, b) \
    asm volatile("//@wgmma.mma_async.sync.aligned.m64n256k16.f32." OPERAND "." OPERAND " {" \
                 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31," \
                 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
                 "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63," \
                 "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79," \
                 "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95," \
                 "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
                 "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127" \
                 "}, %128, %129, 1, 1, 1, 0, 0;" \
                 : F64(d, 0), F64(d, 64) : "l"(a), "l"(b))

kernel __attribute__((reqd_work_group_size(256, 1, 1))) void run(PARAMETERS) {
    LOCATE_BUFFERS
    local uint4 memory[(STAGES * STAGE_BYTES + 1024) / 16];
    uint base = ((uint)(size_t)memory + 1023) & ~1023u;
    int item = get_local_id(0), warpgroup = item >> 7, warp = item >> 5, lane = item & 31;
    struct tile tile = find_tile(rows, columns, 128, 256);
    a += MATRIX(a, tile.batch);
    b += MATRIX(b, tile.batch);

    int row = item >> 3;
    uint slot = base + row * 128 + (((item & 7) ^ (row & 7)) << 4);
    index a_rows[4], b_rows[8];
    UNROLL for (int i = 0; i < 4; i++) a_rows[i] = min(tile.row + row + 32 * i, rows - 1) * a_3;
    UNROLL for (int i = 0; i < 8; i++) b_rows[i] = min(tile.column + row + 32 * i, columns - 1) * b_3;

    float sums[128];
    UNROLL for (int i = 0; i < 128; i++) sums[i] = 0;
    FETCH(0);
    FETCH(1);
    for (int step = 0; step < CEIL_DIV(depth, 64); step++) {
        asm volatile("cp.async.wait_group 1;");
        asm volatile("fence.proxy.async.shared::cta;");
        barrier(CLK_LOCAL_MEM_FENCE);

        uint stage = base + step % STAGES * STAGE_BYTES;
        asm volatile("//@wgmma.fence.sync.aligned;");
        UNROLL for (int k = 0; k < 4; k++)
            WGMMA(sums, descriptor(stage + warpgroup * 8192 + k * 32), descriptor(stage + B_OFFSET + k * 32));
        asm volatile("//@wgmma.commit_group.sync.aligned;");
        FETCH(step + 2);
        asm volatile("//@wgmma.wait_group.sync.aligned 1;");
    }
    asm volatile("//@wgmma.wait_group.sync.aligned 0;");
    // Keeps the compiler from reading the sums before the wait.
    UNROLL for (int i = 0; i < 128; i++) asm volatile("" : "+f"(sums[i])::"memory");

    barrier(CLK_LOCAL_MEM_FENCE);
    local float *staged = (local float *)memory;
    local float *mine = staged + (warp * 16 + (lane >> 2)) * PITCH(256) + (lane & 3) * 2;
    UNROLL for (int n = 0; n < 64; n++)
        *(local float2 *)(mine + n % 2 * 8 * PITCH(256) + n / 2 * 8) = (float2)(sums[2 * n], sums[2 * n + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_rows(ARGUMENTS, tile, staged, 128, 256);
}
