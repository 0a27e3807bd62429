// An int8 product on a CPU: matmul_cpu.cl, with STEP neighbouring elements in each 32-bit lane.
//
// With VNNI those are four bytes, of which a's are unsigned. Otherwise they are two 16-bit
// integers, for pmaddwd: a comes so, and b is widened as it is loaded. pmaddubsw would take bytes,
// but its sums saturate.
#define REGISTER_LANES (LANES >> PAIRS_VECTORS)
typedef int __attribute__((ext_vector_type(REGISTER_LANES))) Lanes;
typedef int __attribute__((aligned(1), may_alias)) Word;
#define LOAD_FIRST(at) (*(global const Word *)(at))

#if STEP == 4
typedef VECTOR(int) __attribute__((aligned(1), may_alias)) Words;
#define LOAD_SECONDS(at) (*(global const Words *)(at))

// Assembly needs no leave from the driver, whose compiler may not know this processor.
INLINE Lanes multiply_add(Lanes sums, Lanes first, Lanes second) {
#if REGISTER_LANES == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(first), "v"(second));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(first), "x"(second));
#endif
    return sums;
}
#else
typedef char __attribute__((vector_size(2 * LANES), aligned(1))) Bytes;
typedef short __attribute__((vector_size(4 * LANES))) Shorts;
#define LOAD_SECONDS(at)                                                                           \
    __builtin_astype(__builtin_convertvector(*(global const Bytes *)(at), Shorts), VECTOR(int))

#include "cpu/pmaddwd.cl"

INLINE Lanes multiply_add(Lanes sums, Lanes first, Lanes second) {
    return sums + pmaddwd(first, second);
}
#endif

#if PAIRS_VECTORS
#define MULTIPLY_ADD(sums, first, second)                                                          \
    sums = (VECTOR(int))(multiply_add(sums.lo, (Lanes)first, second.lo),                           \
                         multiply_add(sums.hi, (Lanes)first, second.hi))
#else
#define MULTIPLY_ADD(sums, first, second) sums = multiply_add(sums, (Lanes)first, second)
#endif
#include "cpu/matmul_cpu.cl"
