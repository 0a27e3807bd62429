// Cheap functions of floats and their vectors, for results that are rounded to f16 anyway. In an
// epilogue the exact ones can take longer than the product. erf and tanh are off by under 1e-6.
#ifndef coarse_exp // A prologue and an epilogue may both include this file.
#if SHUFFLES
// NVIDIA's native_ functions spend more instructions on subnormal numbers than on the rest.
#define DEFINE_APPROXIMATION(name, instruction)                                                    \
    INLINE __attribute__((overloadable)) float name(float x) {                                     \
        asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x));                                      \
        return x;                                                                                  \
    }                                                                                              \
    INLINE __attribute__((overloadable)) float4 name(float4 x) {                                   \
        return (float4)(name(x.x), name(x.y), name(x.z), name(x.w));                               \
    }
DEFINE_APPROXIMATION(coarse_exp2, "ex2")
DEFINE_APPROXIMATION(coarse_reciprocal, "rcp")
#else
// OpenCL promises no accuracy of its native_ functions, and Intel's are too far off.
#define coarse_exp2 exp2
#define coarse_reciprocal(x) (1.0f / (x))
#endif

#define coarse_exp(x) coarse_exp2((x)*M_LOG2E_F)
#define coarse_tanh(x) (1.0f - 2.0f * coarse_reciprocal(coarse_exp2((x) * (2 * M_LOG2E_F)) + 1.0f))

// The polynomial is a minimax fit of log2(1 - erf(x)).
#define LOG2_ERFC(x)                                                                               \
    (x * (-1.62788901f +                                                                           \
          x * (-0.918509365f + x * (-0.148665627f + x * (0.0295900401f - x * 0.00294415716f)))))
#define coarse_erf(x) copysign(1.0f - coarse_exp2(LOG2_ERFC(fabs(x))), x)
#endif
