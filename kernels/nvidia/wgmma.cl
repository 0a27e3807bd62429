// Hopper's wgmma instructions, by which a warpgroup of 128 work-items multiplies 64 rows at once.
//
// NVIDIA's OpenCL compiler targets sm_90, where wgmma is refused. Those instructions pass through
// it as marked comments, which daemon/device/build.c uncovers as it retargets the PTX to sm_90a.
#include "nvidia/tensor_cores.cl"

#define QUOTE_NOW(text) #text
#define QUOTE(text) QUOTE_NOW(text)

// The registers of the sums, by the number of columns. Element 4 * n + 2 * i + j of a work-item's
// sums lies in its warp's row lane / 4 + 8 * i, and in column 8 * n + lane % 4 * 2 + j.
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_96 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_192                                                                                  \
    NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"                   \
              ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_256                                                                                  \
    NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"       \
              ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define SUMS_8(d, i)                                                                               \
    SUM_REGISTER(d[i]), SUM_REGISTER(d[i + 1]), SUM_REGISTER(d[i + 2]), SUM_REGISTER(d[i + 3])
#define SUMS_32(d, i) SUMS_8(d, i), SUMS_8(d, i + 4), SUMS_8(d, i + 8), SUMS_8(d, i + 12)
#define SUMS_64(d, i) SUMS_32(d, i), SUMS_32(d, i + 16)
#define SUMS_96(d, i) SUMS_64(d, i), SUMS_32(d, i + 32)
#define SUMS_128(d, i) SUMS_64(d, i), SUMS_64(d, i + 32)
#define SUMS_192(d, i) SUMS_128(d, i), SUMS_64(d, i + 64)
#define SUMS_256(d, i) SUMS_128(d, i), SUMS_128(d, i + 64)

// Integers can be neither negated nor read across the depth.
#ifdef INT8
#define WGMMA_FORM "k32.s32." OPERAND ".s8"
#define WGMMA_MODES(a_across, b_across) ""
#else
#define WGMMA_FORM "k16.f32." OPERAND "." OPERAND
#define WGMMA_MODES(a_across, b_across) ", 1, 1, " QUOTE(a_across) ", " QUOTE(b_across)
#endif
#define WGMMA_OF(width)                                                                            \
    "//@wgmma.mma_async.sync.aligned.m64n" QUOTE(width) WGMMA_FORM " {" PASTE(NAMES_, width) "}, "

// d = a * b, plus d if `adds` is 1, for a depth of two chunks. a and b are descriptors. Each
// `across` is 1 if that operand's memory runs across the depth, and else 0.
#define WGMMA(width, d, a, b, adds, a_across, b_across)                                            \
    asm volatile(WGMMA_OF(width) "%[left], %[right], " QUOTE(adds)                                 \
                     WGMMA_MODES(a_across, b_across) ";"                                           \
                 : PASTE(SUMS_, width)(d, 0)                                                       \
                 : [left] "l"(a), [right] "l"(b))

// As WGMMA, with a in four registers, as mma.sync takes it.
#define WGMMA_FROM_REGISTERS(width, d, a, b, adds, b_across)                                       \
    asm volatile(WGMMA_OF(width) "{%[a0],%[a1],%[a2],%[a3]}, %[right], " QUOTE(                    \
                     adds) ", 1, 1, " QUOTE(b_across) ";"                                          \
                 : PASTE(SUMS_, width)(d, 0)                                                       \
                 : [a0] "r"(a[0]), [a1] "r"(a[1]), [a2] "r"(a[2]), [a3] "r"(a[3]), [right] "l"(b))

#define BEGIN_PRODUCTS asm volatile("//@wgmma.fence.sync.aligned;")
#define COMMIT_PRODUCTS asm volatile("//@wgmma.commit_group.sync.aligned;")
#define AWAIT_PRODUCTS(still_going)                                                                \
    asm volatile("//@wgmma.wait_group.sync.aligned " QUOTE(still_going) ";")
// Keeps the compiler from moving any use of the registers across this point.
#define PIN(d, count)                                                                              \
    FOR_UNROLLED (int i_ = 0; i_ < count; i_++) asm volatile("" : SUM_REGISTER(d[i_])::"memory")

// Tells the compiler that all lanes hold the same value.
INLINE uint uniform(uint value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

// Describes an operand in local memory to wgmma: rows of 128 bytes under the 128-byte swizzle. If
// its rows run across and not in depth, each 64 columns are a block of 8192 bytes.
INLINE ulong descriptor(uint address, bool in_depth) {
    return ((address & 0x3FFFF) >> 4) | (in_depth ? 1UL : 512UL) << 16 | 64UL << 32 | 1UL << 62;
}
