// Mathematical functions on vectors: vector_NAME for f32, and vector_f64_NAME for f64. Each lane's
// result depends on that lane alone. test_elementwise.py checks that, and the functions' accuracy.
#include "common/builtins.cl"

DEFINE_BUILTINS(float, vector_)
#ifdef cl_khr_fp64
DEFINE_BUILTINS(double, vector_f64_)
DEFINE_COMMON_BUILTINS(double, vector_f64_)
#endif

#if !ON_CPU
DEFINE_COMMON_BUILTINS(float, vector_)
#else
// A CPU computes the common functions of f32 here, since some drivers are slow at them. The
// polynomials are least-squares fits on Chebyshev nodes.
typedef VECTOR(float) Real;

// Adding this rounds to an integer, and leaves that integer in the low bits as f32's exponent would
// hold it. POWER_OF_2 makes a float of those bits.
#define BIASED_ROUNDER (0x1.8p23f + 127)
#define POWER_OF_2(rounded) VECTOR(as_float)(VECTOR(as_uint)(rounded) << 23)

// Results below the smallest normal number are 0.
INLINE Real vector_exp(Real x) {
    Real capped = x > 89.0f ? 89.0f : x;
    Real rounded = capped * M_LOG2E_F + BIASED_ROUNDER, n = rounded - BIASED_ROUNDER;
    Real r = capped - n * 0.693359375f + n * 2.12194440e-4f, s = r * r;
    Real p = (4.166626961e-02f + r * 8.369078013e-03f) + s * 1.394608842e-03f;
    p = 1.0f + (r + s * ((5.000000078e-01f + r * 1.666651680e-01f) + s * p));
    // 2^128 is no float, so there p is doubled instead.
    Real lower = rounded > BIASED_ROUNDER + 127 ? BIASED_ROUNDER + 127 : rounded;
    return x < -87.33f ? 0.0f : (p + p * (rounded - lower)) * POWER_OF_2(lower);
}

INLINE Real magnitude(Real x) { return VECTOR(as_float)(VECTOR(as_int)(x) & 0x7FFFFFFF); }

INLINE Real vector_erf(Real x) {
    Real s = x * x, size = magnitude(x);
    Real near = 5.188098889e-03f + s * (-8.008189323e-04f + s * 7.847259125e-05f);
    near = 1.128358225e-01f + s * (-2.685369110e-02f + s * near);
    near = x * (1.128379166e+00f + s * (-3.761262557e-01f + s * near));

    // Beyond 1, the logarithm of 1 - erf is nearly a parabola. These two fits are minimax ones.
    Real t = (size > 4.0f ? 4.0f : size) - 1.0f, u = t * t;
    Real power =
        (-1.216519243f - t * 5.918816027e-02f) + u * (1.302202689e-02f - t * 1.65978477e-03f);
    power = (-2.668416838f - t * 3.807212406f) + u * power;
    Real rounded = power + BIASED_ROUNDER, r = power - (rounded - BIASED_ROUNDER), v = r * r;
    Real p =
        (2.402211961e-01f + r * 5.550713511e-02f) + v * (9.675548561e-03f + r * 1.327640559e-03f);
    Real far = 1.0f - ((1.000000072f + r * 6.931469669e-01f) + v * p) * POWER_OF_2(rounded);
    VECTOR(int) sign = VECTOR(as_int)(x) ^ VECTOR(as_int)(size);
    return size >= 1.0f ? VECTOR(as_float)(VECTOR(as_int)(far) | sign) : near;
}

INLINE Real vector_tanh(Real x) {
    Real s = x * x, size = magnitude(x);
    Real near = -5.376206701e-02f + s * (2.070324739e-02f + s * -5.769624041e-03f);
    near = x + x * s * (-3.333329666e-01f + s * (1.333175841e-01f + s * near));
    Real far = 1.0f - 2.0f / (vector_exp(2.0f * size) + 1.0f);
    return size < 0.625f ? near : x < 0.0f ? -far : far;
}

INLINE Real vector_log(Real x) {
    VECTOR(int) is_subnormal = x < FLT_MIN, bits = VECTOR(as_int)(is_subnormal ? x * 0x1p23f : x);
    // x is 2^power * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    VECTOR(int) power = ((bits & 0x7FFFFFFF) - as_int(M_SQRT1_2_F)) >> 23;
    Real f = VECTOR(as_float)(bits - (power << 23)) - 1.0f;
    Real n = VECTOR(convert_float)(power - (is_subnormal & 23));
    Real p = -1.310163383e-01f + f * (1.282174939e-01f + f * -7.866667597e-02f);
    p = 2.000196890e-01f + f * (-1.662760004e-01f + f * (1.418900030e-01f + f * p));
    p = f + f * f * (-4.999999766e-01f + f * (3.333332146e-01f + f * (-2.500077221e-01f + f * p)));
    p = p - n * 2.12194440e-4f + n * 0.693359375f;
    return (x > 0.0f) & (x < INFINITY) ? p : x == 0.0f ? -INFINITY : x < 0.0f ? NAN : x;
}

// sin(x + quarters * pi/2), by Cody and Waite's reduction with pi/2 in three parts.
INLINE Real shifted_sine(Real x, int quarters) {
    Real shifted = x * M_2_PI_F + 0x1.8p23f, n = shifted - 0x1.8p23f;
    Real r = fma(n, (Real)-0x1.921fb6p+0f, x);
    r = fma(n, (Real)0x1.ee59dap-50f, fma(n, (Real)0x1.777a5cp-25f, r));
    Real s = r * r, sine = -1.983940861e-04f + s * 2.717195902e-06f;
    sine = x == 0.0f ? x : r + r * s * (-1.666666666e-01f + s * (8.333330452e-03f + s * sine));
    Real cosine = -1.388684499e-03f + s * 2.437822805e-05f;
    cosine = 1.0f + s * (-4.999999992e-01f + s * (4.166663504e-02f + s * cosine));
    VECTOR(int) quadrant = VECTOR(as_int)(shifted) + quarters;
    Real y = (quadrant & 1) == 0 ? sine : cosine;
    return (quadrant & 2) == 0 ? y : -y;
}

// Larger angles need more digits of pi, and go to the driver one at a time.
#define DEFINE_CIRCULAR(name, formula)                                                             \
    INLINE Real vector_##name(Real x) {                                                            \
        VECTOR(int) special = magnitude(x) > 0x1p20f;                                              \
        Real y = formula;                                                                          \
        FOR_SPECIAL_LANES y[lane] = name(x[lane]);                                                 \
        return y;                                                                                  \
    }

DEFINE_CIRCULAR(sin, shifted_sine(x, 0))
DEFINE_CIRCULAR(cos, shifted_sine(x, 1))
DEFINE_CIRCULAR(tan, shifted_sine(x, 0) / shifted_sine(x, 1))
#endif
