// The driver's mathematical functions on vectors, called so that no lane can affect another.
//
// The lanes of a vector may belong to different clients, and a driver's vector function may choose
// one method for all of them. PoCL 3.1 gets the sine of a small number wrong beside a huge one, and
// its pow and fmod of f64 go wrong beside ordinary numbers too. That fmod may never return.
//
// DEFINE_BUILTINS(float, vector_) gives vector_atan and so on.

#if ON_CPU
// A call for each lane takes 10 to 30 times as long, so ordinary arguments do go in as a vector,
// with 1 in the place of the special ones. Each special argument gets a call of its own. Only a
// lane's own value decides whether it is special.
#define IS_SPECIAL(x, limit) ((x != 0) & ~((fabs(x) > 0x1p-100f) & (fabs(x) < limit)))
#define FOR_SPECIAL_LANES                                                                          \
    if (__builtin_expect(any(special), 0))                                                         \
    _Pragma("nounroll") for (int lane = 0; lane < LANES; lane++) if (special[lane])

#define DEFINE_UNARY(Value, prefix, name, limit)                                                   \
    INLINE VECTOR(Value) prefix##name(VECTOR(Value) x) {                                           \
        __typeof__(x == x) special = IS_SPECIAL(x, limit);                                         \
        VECTOR(Value) one = 1, y = name(special ? one : x);                                        \
        FOR_SPECIAL_LANES y[lane] = name(x[lane]);                                                 \
        return y;                                                                                  \
    }

// In f64, pow is called for each lane.
#define DEFINE_POW(Value, prefix)                                                                  \
    INLINE VECTOR(Value) prefix##pow(VECTOR(Value) a, VECTOR(Value) b) {                           \
        __typeof__(a == a) special = IS_SPECIAL(a, ORDINARY_SIZE) | IS_SPECIAL(b, ORDINARY_SIZE);  \
        VECTOR(Value) one = 1, y = one;                                                            \
        if (sizeof(Value) == 8) special = -1;                                                      \
        else y = pow(special ? one : a, special ? one : b);                                        \
        FOR_SPECIAL_LANES y[lane] = pow(a[lane], b[lane]);                                         \
        return y;                                                                                  \
    }

// A small quotient is off by 1 at most. Once it is corrected, fma gives the exact remainder.
#define DEFINE_FMOD(Value, prefix)                                                                 \
    INLINE VECTOR(Value) prefix##fmod(VECTOR(Value) a, VECTOR(Value) b) {                          \
        VECTOR(Value) size = fabs(a), step = fabs(b), steps = floor(size / step);                  \
        __typeof__(a == a) special = ~(steps < 0x1p20f) | IS_SPECIAL(b, ORDINARY_SIZE);            \
        VECTOR(Value) y = fma(-steps, step, size);                                                 \
        steps = y < 0 ? steps - 1 : y >= step ? steps + 1 : steps;                                 \
        y = copysign(fma(-steps, step, size), a);                                                  \
        FOR_SPECIAL_LANES y[lane] = fmod(a[lane], b[lane]);                                        \
        return y;                                                                                  \
    }
#else
// A GPU computes lane by lane anyway.
#define DEFINE_UNARY(Value, prefix, name, limit)                                                   \
    INLINE Value##4 prefix##name(Value##4 x) {                                                     \
        return (Value##4)(name(x.x), name(x.y), name(x.z), name(x.w));                             \
    }

#define DEFINE_BINARY(Value, prefix, name)                                                         \
    INLINE Value##4 prefix##name(Value##4 a, Value##4 b) {                                         \
        return (Value##4)(name(a.x, b.x), name(a.y, b.y), name(a.z, b.z), name(a.w, b.w));         \
    }
#define DEFINE_POW(Value, prefix) DEFINE_BINARY(Value, prefix, pow)
#define DEFINE_FMOD(Value, prefix) DEFINE_BINARY(Value, prefix, fmod)
#endif

#define ORDINARY_ANGLE 0x1p22f // Drivers reduce larger angles by another method.
#define ORDINARY_SIZE 0x1p100f

#define DEFINE_BUILTINS(Value, prefix)                                                             \
    DEFINE_UNARY(Value, prefix, expm1, ORDINARY_SIZE)                                              \
    DEFINE_UNARY(Value, prefix, log1p, ORDINARY_SIZE)                                              \
    DEFINE_UNARY(Value, prefix, asin, ORDINARY_SIZE)                                               \
    DEFINE_UNARY(Value, prefix, acos, ORDINARY_SIZE)                                               \
    DEFINE_UNARY(Value, prefix, atan, ORDINARY_SIZE)                                               \
    DEFINE_UNARY(Value, prefix, sinh, ORDINARY_SIZE)                                               \
    DEFINE_UNARY(Value, prefix, cosh, ORDINARY_SIZE)                                               \
    DEFINE_UNARY(Value, prefix, asinh, ORDINARY_SIZE)                                              \
    DEFINE_UNARY(Value, prefix, acosh, ORDINARY_SIZE)                                              \
    DEFINE_UNARY(Value, prefix, atanh, ORDINARY_SIZE)                                              \
    DEFINE_POW(Value, prefix)                                                                      \
    DEFINE_FMOD(Value, prefix)

// The functions that math.cl computes by itself for a CPU's f32.
#define DEFINE_COMMON_BUILTINS(Value, prefix)                                                      \
    DEFINE_UNARY(Value, prefix, sin, ORDINARY_ANGLE)                                               \
    DEFINE_UNARY(Value, prefix, cos, ORDINARY_ANGLE)                                               \
    DEFINE_UNARY(Value, prefix, tan, ORDINARY_ANGLE)                                               \
    DEFINE_UNARY(Value, prefix, log, ORDINARY_SIZE)                                                \
    DEFINE_UNARY(Value, prefix, exp, ORDINARY_SIZE)                                                \
    DEFINE_UNARY(Value, prefix, erf, ORDINARY_SIZE)                                                \
    DEFINE_UNARY(Value, prefix, tanh, ORDINARY_SIZE)
