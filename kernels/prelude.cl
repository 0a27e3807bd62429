// What every kernel starts with: access to each type in memory, and checks of indices.
//
// The generator defines these first:
//   LANES           the width of vectors; 1 on a GPU
//   index           int or long, whichever reaches every element
//   PARAMETERS      the kernel's parameters, and ARGUMENTS their names
//   LOCATE_BUFFERS  moves each pointer to where its tensor starts
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))

// Templates reach their operands through these, whatever their type.
#define READ(x, at) PASTE(read_, TYPE_##x)(x + (at))
#define WRITE(x, at, value) PASTE(write_, TYPE_##x)(x + (at), value)
#define LOAD(x, at, stride, count) PASTE(load_, TYPE_##x)(x + (at), stride, count)
#define STORE(x, at, value) PASTE(store_, TYPE_##x)(x + (at), 1, LANES, value)

// Codecs turn what memory holds into what registers hold, and back. `n` is LANES or nothing.
#define plain_decode(n, bits) (bits)
#define plain_encode(n, value) (value)
#define truth_decode(n, bits) min(bits, (uchar)1)
#define truth_encode(n, value) (value)
#define f16_decode(n, bits) PASTE(from_f16_, n)(bits)
#define f16_encode(n, value) PASTE(to_f16_, n)(value)
#define bf16_decode(n, bits) PASTE(as_float, n)(PASTE(convert_uint, n)(bits) << 16)
#define bf16_encode(n, value) PASTE(to_bf16_, n)(value)
#define ROUND_TO(codec, n, value) codec##_decode(n, codec##_encode(n, value))

#define DEFINE_CODECS(n)                                                                           \
    INLINE PASTE(float, n) PASTE(from_f16_, n)(PASTE(ushort, n) bits) {                            \
        return PASTE(vload_half, n)(0, (const half *)&bits);                                       \
    }                                                                                              \
    INLINE PASTE(ushort, n) PASTE(to_f16_, n)(PASTE(float, n) value) {                             \
        PASTE(ushort, n) bits;                                                                     \
        PASTE(vstore_half, n)(value, 0, (half *)&bits);                                            \
        return bits;                                                                               \
    }                                                                                              \
    INLINE PASTE(ushort, n) PASTE(to_bf16_, n)(PASTE(float, n) value) {                            \
        PASTE(uint, n) bits = PASTE(as_uint, n)(value);                                            \
        bits = value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1);                \
        return PASTE(convert_ushort, n)(bits >> 16);                                               \
    }

DEFINE_CODECS()

#define DEFINE_SCALAR_ACCESS(name, Stored, Value, codec)                                           \
    INLINE Value read_##name(global const Stored *at) { return codec##_decode(, *at); }            \
    INLINE void write_##name(global Stored *at, Value value) { *at = codec##_encode(, value); }

// The twin of the one in daemon/codegen/plan.h.
struct job_header {
    uint failed_check, unused;
    long position, size;
    ulong nonce;
};

// The first failure wins. The job goes on with an index that is in range.
INLINE long check_index(global struct job_header *header, uint check, long position, long size) {
    if (position >= -size && position < size) return position < 0 ? position + size : position;
    if (atomic_cmpxchg(&header->failed_check, 0, check) == 0) {
        header->position = position;
        header->size = size;
    }
    return 0;
}

#if LANES == 1
#define DEFINE_ACCESS DEFINE_SCALAR_ACCESS

// Combines every work-item's `total` by an expression of a and b. The group's size is a power of 2.
#define COMBINE_ACROSS(Value, result, total, expression)                                           \
    Value result;                                                                                  \
    {                                                                                              \
        local Value *totals = (local Value *)scratch;                                              \
        int item = get_local_id(0);                                                                \
        totals[item] = total;                                                                      \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
        for (int apart = get_local_size(0) / 2; apart; apart /= 2) {                               \
            if (item < apart) {                                                                    \
                Value a = totals[item], b = totals[item + apart];                                  \
                totals[item] = expression;                                                         \
            }                                                                                      \
            barrier(CLK_LOCAL_MEM_FENCE);                                                          \
        }                                                                                          \
        result = totals[0];                                                                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                                              \
    }
#else
#include "vectors.cl"
#endif
