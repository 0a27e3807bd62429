// The primitives that every operator is lowered to. One table drives the builder's checks, the
// validator, the printer and the code generator.
#pragma once

#include <stdbool.h>

enum primitive {
    // Leaves.
    INPUT,   // A value that the job brings, or that an earlier stage left.
    WEIGHT,  // A constant of the client's graph.
    LITERAL, // A constant that the compiler made.
    IOTA,    // 0, 1, 2... as i64.
    NONCE,   // A u64 that differs from job to job.
    TRIP,    // The number of a loop's present trip. See loop.h.

    // Elementwise. All operands have the shape of the result.
    COPY,
    CAST,
    BITCAST,
    NEGATE,
    ABS,
    FLOOR,
    CEIL,
    ROUND, // Halves go to the even neighbour.
    SQRT,
    EXP,
    EXPM1,
    LOG,
    LOG1P,
    SIN,
    COS,
    TAN,
    ASIN,
    ACOS,
    ATAN,
    SINH,
    COSH,
    TANH,
    ASINH,
    ACOSH,
    ATANH,
    ERF,
    ADD, // Integers wrap.
    SUBTRACT,
    MULTIPLY,
    DIVIDE,    // Integers truncate, and a divisor of 0 gives 0.
    REMAINDER, // With the sign of the dividend.
    POWER,
    MAXIMUM, // NaN wins.
    MINIMUM,
    EQUAL,
    LESS,
    LESS_EQUAL,
    AND, // Bitwise, which for bools is logical.
    OR,
    XOR,
    SHIFT_LEFT, // By the width of the type or more, all bits are shifted out.
    SHIFT_RIGHT,
    WHERE,
    CLAMP,       // (x, low, high). NaN gives `low`.
    FMA,         // a * b + c, rounded once.
    CHECK_INDEX, // (index, size): counts a negative index from the end, or fails the job.

    VIEW,   // Strides over the row-major order of its operand.
    GATHER, // (table, index, base): table[base + index * step], with the index clamped.
    CONCAT,
    REDUCE,
    PACK_BLOCKS, // Quantised weights in the layout of the kernels. See blocks.h.
    DEQUANTIZE,  // (packed blocks, optional lines): their floats.
    ATTENTION,   // A product whose left operand is a softmax that is never stored. See attention.h.
    MATMUL,      // [b0,b1,b2,m,k] x [b0,b1,b2,k,n]

    // Hand-written kernels, over operands of three dimensions.
    SCAN,
    SCATTER,
    MERGE,    // One round of a merge sort.
    SUPPRESS, // The sequential part of non-maximum suppression. A kept box gives an odd number.

    RECURRENCE, // All steps of a recurrent layer. See recurrence.h.

    // The parts of a loop, which have no kernel. See loop.h.
    CARRIED,
    LOOP_END,
    LOOP_RESULT,

    PACK, // An operand of MATMUL in the layout of its kernel. Made by a pass, never by a lowering.
    // (zeros, x [n, length]): -min(x, 0) and max(x, 0) of each row, as [n, 2], in the memory of the
    // zeros. Made by a pass: see passes/ranges.c.
    RANGE,

    PRIMITIVE_COUNT
};

enum { VARIADIC = -1 };

struct primitive_info {
    const char *name;
    int arity; // The number of its operands, or VARIADIC.
    bool gives_bool;
    // OpenCL C for floats and for integers and bools, or NULL where the primitive has no meaning.
    // $0, $1 and $2 are the operands. $T is the type of the last of them, $U and $S are the
    // unsigned and the signed integer of its size, and $B is the type of a bool. $F marks the name
    // of a function that vectors take from kernels/common/math.cl.
    const char *on_floats, *on_integers;
};

extern const struct primitive_info primitives[PRIMITIVE_COUNT];

static inline bool is_leaf(enum primitive primitive) { return primitive < COPY; }

static inline bool is_elementwise(enum primitive primitive) {
    return primitive >= COPY && primitive <= CHECK_INDEX;
}

// Whether a template computes the primitive.
static inline bool is_product(enum primitive primitive) {
    return primitive == ATTENTION || primitive == MATMUL;
}

static inline bool is_loop_primitive(enum primitive primitive) {
    return primitive >= CARRIED && primitive <= LOOP_RESULT;
}
