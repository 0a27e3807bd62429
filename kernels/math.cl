// exp, erf and tanh on vectors of f32, with no branches. The polynomials are least-squares fits on
// Chebyshev nodes, and tests/integration/test_kernels.py holds their accuracy.
typedef VECTOR(float) Real;

// Results below the smallest normal number are 0.
INLINE Real vector_exp(Real x) {
    Real capped = x > 89.0f ? 89.0f : x < -88.0f ? -88.0f : x;
    // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
    Real shifted = capped * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;
    Real r = capped - n * 0.693359375f + n * 2.12194440e-4f;
    Real p = 8.369078013e-03f + r * 1.394608842e-03f;
    p = 5.000000078e-01f + r * (1.666651680e-01f + r * (4.166626961e-02f + r * p));
    p = 1.0f + (r + r * r * p);
    // In two factors, since 2^128 is no float.
    VECTOR(int) power = VECTOR(as_int)(shifted) - 0x4B400000, first = power >> 1;
    p *= VECTOR(as_float)((first + 127) << 23);
    return x < -87.33f ? 0.0f : p * VECTOR(as_float)((power - first + 127) << 23);
}

INLINE Real magnitude(Real x) { return VECTOR(as_float)(VECTOR(as_int)(x) & 0x7FFFFFFF); }

INLINE Real vector_erf(Real x) {
    Real s = x * x, size = magnitude(x);
    Real near = 5.188098889e-03f + s * (-8.008189323e-04f + s * 7.847259125e-05f);
    near = 1.128358225e-01f + s * (-2.685369110e-02f + s * near);
    near = x * (1.128379166e+00f + s * (-3.761262557e-01f + s * near));

    // Beyond 1, the logarithm of 1 - erf is nearly a parabola.
    Real t = size > 4.0f ? 3.0f : size - 1.0f;
    Real far = 9.460006989e-03f + t * (-1.550092276e-03f + t * 1.245784766e-04f);
    far = -8.431932393e-01f + t * (-4.121913783e-02f + t * far);
    far = 1.0f - vector_exp(-1.849605597e+00f + t * (-2.638960311e+00f + t * far));
    return size < 1.0f ? near : x < 0.0f ? -far : far;
}

INLINE Real vector_tanh(Real x) {
    Real s = x * x, size = magnitude(x);
    Real near = -5.376206701e-02f + s * (2.070324739e-02f + s * -5.769624041e-03f);
    near = x + x * s * (-3.333329666e-01f + s * (1.333175841e-01f + s * near));
    Real far = 1.0f - 2.0f / (vector_exp(2.0f * size) + 1.0f);
    return size < 0.625f ? near : x < 0.0f ? -far : far;
}
