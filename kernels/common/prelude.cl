// What every kernel starts with: access to each type in memory, and checks of indices.
//
// cpu/cpu_prelude.cl or gpu/gpu_prelude.cl follows, with the access to vectors.
//
// The generator (daemon/compiler/codegen/writer.c) defines these macros first:
//   ON_CPU          whether the kernel is for a CPU or for a GPU
//   SHUFFLES        whether shuffle_xor exists, for subgroups of 32 work-items
//   LANES           the number of SIMD lanes in a vector, or 1
//   index           int or long, whichever reaches every element
//   BUFFERS(X)      X(type, name) for each buffer, and NUMBERS(X) for every other argument
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED _Pragma("unroll") for
#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define VECTOR(type) PASTE(type, LANES)
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))

// A long launch is enqueued in parts, so kernels use GROUP_ID instead of get_group_id(0).
#define GROUP_ID (get_group_id(0) + get_global_offset(1))

// All numbers come as one struct, because drivers spend time on each argument of every launch. The
// struct also says where each buffer's tensor starts. A kernel begins with UNPACK_PARAMETERS, and
// can then hand all its ARGUMENTS to a function that takes PARAMETERS.
#define AS_KERNEL_POINTER(type, name) global type *restrict name,
#define AS_POINTER(type, name) global type *name,
#define AS_NUMBER(type, name) type name,
#define AS_NAME(type, name) name,
#define AS_FIELD(type, name) type name;
#define AS_LOCAL(type, name) type name = numbers.name;
#define AT_START(type, name) name += name##_start;
#define KERNEL_PARAMETERS BUFFERS(AS_KERNEL_POINTER) struct numbers numbers
#define UNPACK_PARAMETERS NUMBERS(AS_LOCAL) BUFFERS(AT_START)
#define PARAMETERS BUFFERS(AS_POINTER) NUMBERS(AS_NUMBER) int end_of_list
#define ARGUMENTS BUFFERS(AS_NAME) NUMBERS(AS_NAME) 0
// Marks a statement that calls `compute` many times and does not return. See common/ranges.cl.
#define MANY_STORES

struct numbers {
    NUMBERS(AS_FIELD)
    ulong end; // Drivers disagree on whether padding after the last field counts in the size.
};

// KERNEL is the head of a kernel's function, in whose body GLOBAL_ID numbers the work-item.
// Sequential work comes in rounds, and each ROUND sees all that the rounds before it wrote.
#if ON_CPU
// A CPU's driver makes three copies of a kernel, each within loops over the work-items, and
// optimises them all. A function that the kernel calls is compiled once.
#define WORK_ITEM                                                                                  \
    static __attribute__((noinline)) void work_item(KERNEL_PARAMETERS, size_t global_id,           \
                                                    index round_number)
#define KERNEL                                                                                     \
    WORK_ITEM;                                                                                     \
    kernel void run(KERNEL_PARAMETERS) {                                                           \
        work_item(BUFFERS(AS_NAME) numbers, get_global_id(0), get_global_offset(2));               \
    }                                                                                              \
    WORK_ITEM
#define GLOBAL_ID global_id
#define ROUND round_number
#else
#define KERNEL kernel void run(KERNEL_PARAMETERS)
#define GLOBAL_ID get_global_id(0)
#define ROUND ((index)get_global_offset(2))
#endif

// Access to the operand x, whatever its type: READ and WRITE for scalars, LOAD and STORE for
// vectors.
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

#define DEFINE_F16_CODEC(n)                                                                        \
    INLINE PASTE(float, n) PASTE(from_f16_, n)(PASTE(ushort, n) bits) {                            \
        return PASTE(vload_half, n)(0, (const half *)&bits);                                       \
    }                                                                                              \
    INLINE PASTE(ushort, n) PASTE(to_f16_, n)(PASTE(float, n) value) {                             \
        PASTE(ushort, n) bits;                                                                     \
        PASTE(vstore_half, n)(value, 0, (half *)&bits);                                            \
        return bits;                                                                               \
    }

#define DEFINE_BF16_CODEC(n)                                                                       \
    INLINE PASTE(ushort, n) PASTE(to_bf16_, n)(PASTE(float, n) value) {                            \
        PASTE(uint, n) bits = PASTE(as_uint, n)(value);                                            \
        bits = value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1);                \
        return PASTE(convert_ushort, n)(bits >> 16);                                               \
    }

DEFINE_F16_CODEC()
DEFINE_BF16_CODEC()
#if LANES > 1
DEFINE_F16_CODEC(LANES)
DEFINE_BF16_CODEC(LANES)
#endif

#define DEFINE_SCALAR_ACCESS(name, Stored, Value, codec)                                           \
    INLINE Value read_##name(global const Stored *at) { return codec##_decode(, *at); }            \
    INLINE void write_##name(global Stored *at, Value value) { *at = codec##_encode(, value); }

// Must match struct job_header in daemon/compiler/codegen/plan.h.
struct job_header {
    uint failed_check, unused;
    long position, size;
    ulong nonce;
};

// Records the job's first bad index in the header. The job goes on with an index that is in range.
INLINE long check_index(global struct job_header *header, uint check, long position, long size) {
    if (position >= -size && position < size) return position < 0 ? position + size : position;
    if (atomic_cmpxchg(&header->failed_check, 0, check) == 0) {
        header->position = position;
        header->size = size;
    }
    return 0;
}
