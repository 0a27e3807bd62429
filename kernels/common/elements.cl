// For the interpreter: access to memory whose type is known only at run time. Floats are read as
// Reals, which are vectors of f32, and all else as Wholes, which are vectors of i64.
#if LANES == 1
#define AS(type) as_##type
#define CONVERT(type) convert_##type
#define POSITIONS(at, stride, count) (at)
#define OUTLINED INLINE
#else
#define AS(type) VECTOR(as_##type)
#define CONVERT(type) VECTOR(convert_##type)
#define POSITIONS positions
#define OUTLINED static __attribute__((noinline))
typedef Reals __attribute__((aligned(4))) UnalignedReals;
#endif

// Unrolling the many loops of this kernel would only lengthen its compilation.
#define NOT_UNROLLED _Pragma("unroll 1")
#define FOR_LANES(count) NOT_UNROLLED for (int lane = 0; lane < count; lane++)
#define REAL(vector) ((float *)&vector)[lane]
#define WHOLE(vector) ((long *)&vector)[lane]
#define FIRST(vector) (*(long *)&vector)
#define ELEMENT(Stored, at) ((global Stored *)memory)[at]
#define IS_REAL(type) (type == STORED_f32 || type == STORED_f16 || type == STORED_bf16)

INLINE float read_real(global const uchar *memory, int type, long at) {
    if (type == STORED_f32) return ELEMENT(const float, at);
    ushort bits = ELEMENT(const ushort, at);
    return type == STORED_f16 ? f16_decode(, bits) : bf16_decode(, bits);
}

INLINE long read_whole(global const uchar *memory, int type, long at) {
    switch (type) {
    case STORED_bool: return memory[at] != 0;
    case STORED_u8: return memory[at];
    case STORED_i8: return ELEMENT(const char, at);
    case STORED_u16: return ELEMENT(const ushort, at);
    case STORED_i16: return ELEMENT(const short, at);
    case STORED_u32: return ELEMENT(const uint, at);
    case STORED_i32: return ELEMENT(const int, at);
    default: return ELEMENT(const long, at);
    }
}

OUTLINED Reals gather_reals(global const uchar *memory, int type, Wholes at) {
    Reals values;
    FOR_LANES(LANES) REAL(values) = read_real(memory, type, WHOLE(at));
    return values;
}

OUTLINED Wholes gather_wholes(global const uchar *memory, int type, Wholes at) {
    Wholes values;
    FOR_LANES(LANES) WHOLE(values) = read_whole(memory, type, WHOLE(at));
    return values;
}

INLINE Reals load_reals(global const uchar *memory, int type, long at, long stride, int count) {
    if (LANES == 1 || stride == 0) return read_real(memory, type, at);
#if LANES > 1
    if (type == STORED_f32 && stride == 1 && count == LANES)
        return *(global const UnalignedReals *)&ELEMENT(const float, at);
#endif
    return gather_reals(memory, type, POSITIONS(at, stride, count));
}

INLINE void store_reals(global uchar *memory, int type, long at, long stride, int count,
                        Reals values) {
#if LANES > 1
    if (type == STORED_f32 && stride == 1 && count == LANES) {
        *(global UnalignedReals *)&ELEMENT(float, at) = values;
        return;
    }
#endif
    FOR_LANES(count) {
        if (type == STORED_f32) ELEMENT(float, at) = REAL(values);
        else if (type == STORED_f16) ELEMENT(ushort, at) = f16_encode(, REAL(values));
        else ELEMENT(ushort, at) = bf16_encode(, REAL(values));
        at += stride;
    }
}

INLINE void store_wholes(global uchar *memory, int type, long at, long stride, int count,
                         Wholes values) {
    FOR_LANES(count) {
        switch (type) {
        case STORED_bool:
        case STORED_u8:
        case STORED_i8: memory[at] = WHOLE(values); break;
        case STORED_u16:
        case STORED_i16: ELEMENT(ushort, at) = WHOLE(values); break;
        case STORED_u32:
        case STORED_i32: ELEMENT(uint, at) = WHOLE(values); break;
        default: ELEMENT(long, at) = WHOLE(values);
        }
        at += stride;
    }
}
