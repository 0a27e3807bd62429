// The built-in functions that the kernels for CPUs call, on scalars and on vectors of LANES.
//
// PoCL reads its header of all built-in functions twice for each kernel, which takes longer than
// compiling most kernels. So daemon/device/build.c leaves that header out, and defines
// DECLARE_BUILTINS. A kernel that calls a function that is missing here is built a second time,
// with the header.
#ifdef DECLARE_BUILTINS
#define BUILTIN __attribute__((overloadable))
#define CONST_BUILTIN __attribute__((overloadable, const))

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define IF_F64(text) text
#else
#define IF_F64(text)
#endif

// `n` is LANES or nothing. A conversion to an integer has an unsigned twin.
#define DECLARE_TO_INTEGER(T, n, To, mode)                                                         \
    CONST_BUILTIN To##n convert_##To##n##mode(T##n);                                               \
    CONST_BUILTIN u##To##n convert_u##To##n##mode(T##n);

#define DECLARE_ORDERING(T, Bound)                                                                 \
    CONST_BUILTIN T min(T, Bound), max(T, Bound), clamp(T, Bound, Bound);

#define DECLARE_FOR_NUMBER(T, n)                                                                   \
    DECLARE_TO_INTEGER(T, n, char, )                                                               \
    DECLARE_TO_INTEGER(T, n, short, )                                                              \
    DECLARE_TO_INTEGER(T, n, int, )                                                                \
    DECLARE_TO_INTEGER(T, n, long, )                                                               \
    CONST_BUILTIN float##n convert_float##n(T##n);                                                 \
    IF_F64(CONST_BUILTIN double##n convert_double##n(T##n);)                                       \
    DECLARE_ORDERING(T##n, T##n)                                                                   \
    DECLARE_ORDERING(T##n, T)

#define DECLARE_FOR_INTEGER(T, n)                                                                  \
    DECLARE_FOR_NUMBER(T, n)                                                                       \
    DECLARE_FOR_NUMBER(u##T, n)                                                                    \
    CONST_BUILTIN u##T##n abs(T##n), abs(u##T##n);                                                 \
    CONST_BUILTIN int any(T##n);

#define DECLARE_MATH(T)                                                                            \
    CONST_BUILTIN T fabs(T), floor(T), ceil(T), rint(T), sqrt(T), exp(T), expm1(T), log(T),        \
        log1p(T), sin(T), cos(T), tan(T), asin(T), acos(T), atan(T), sinh(T), cosh(T), tanh(T),    \
        asinh(T), acosh(T), atanh(T), erf(T), pow(T, T), fmod(T, T), copysign(T, T), fma(T, T, T);

#define DECLARE_FOR_REAL(T, n)                                                                     \
    DECLARE_FOR_NUMBER(T, n)                                                                       \
    DECLARE_TO_INTEGER(T, n, int, _sat)                                                            \
    DECLARE_TO_INTEGER(T, n, long, _sat)                                                           \
    DECLARE_MATH(T##n)

#define DECLARE_FOR_HALF(n)                                                                        \
    BUILTIN __attribute__((pure)) float##n vload_half##n(size_t, const half *);                    \
    BUILTIN void vstore_half##n(float##n, size_t, half *);

#define DECLARE_FOR_WIDTH(n)                                                                       \
    DECLARE_FOR_INTEGER(char, n)                                                                   \
    DECLARE_FOR_INTEGER(short, n)                                                                  \
    DECLARE_FOR_INTEGER(int, n)                                                                    \
    DECLARE_FOR_INTEGER(long, n)                                                                   \
    DECLARE_FOR_REAL(float, n)                                                                     \
    IF_F64(DECLARE_FOR_REAL(double, n))                                                            \
    DECLARE_FOR_HALF(n)

DECLARE_FOR_WIDTH()
#if LANES > 1
DECLARE_FOR_WIDTH(LANES)
#endif

DECLARE_ORDERING(float2, float2)
CONST_BUILTIN size_t get_global_id(uint), get_global_offset(uint);
BUILTIN uint atomic_cmpxchg(volatile global uint *, uint, uint);
BUILTIN int atomic_xchg(volatile global int *, int), atomic_max(volatile global int *, int);
#endif
