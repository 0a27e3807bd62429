// The instruction set of the interpreter, kernels/common/interpreter.cl.
//
// A register holds a vector of f32 or of i64. Narrower floats are computed as f32, as in every
// kernel. Narrower integers are computed as i64, and then wrapped.
#pragma once

#include "daemon/compiler/codegen/writer.h"

// Registers are an array in a GPU's private memory, so they are kept few.
enum { REGISTERS = 32, INTERPRETED_RANK = 8, INTERPRETED_INPUTS = 20 };

// clang-format off
#define OPERATION_TABLE(ROW)                                                                       \
    ROW(STOP)                                                                                      \
    ROW(REPEAT)       /* Steps the inner coordinates, and jumps by `value` unless they wrap. */    \
    ROW(REAL)         /* The f32 whose bits are `value`. */                                        \
    ROW(WHOLE)        /* `value`. */                                                               \
    ROW(POSITION)     /* `value`, plus each coordinate times its stride. */                        \
    ROW(LOAD)         /* The element of `input` at that position. */                               \
    ROW(WIDEN)        /* Widens a RANGE to hold x, which lies at that position. */                 \
    ROW(STORE)        /* Writes x to that position of the result. */                               \
    ROW(GATHER)       /* The element of `input` at y + clamp(x, 0, last) * step. */                \
    ROW(CHECK)        /* The index x into y elements, or the failure of check number `value`. */   \
    ROW(WRAP_SIGNED)  /* x without its highest `value` bits. */                                    \
    ROW(WRAP_UNSIGNED)                                                                             \
    ROW(BITS_OF_REAL)                                                                              \
    ROW(REAL_OF_BITS)                                                                              \
    ROW(SUM)          /* Adds x to the result, with Kahan's compensation in y. */                  \
    ROW(PRODUCT)      /* The sum of batch x, row y and column z. */                                \
    ROW(ATTENTION)
// clang-format on

// The formulas of the primitive table are numbered from FIRST_FORMULA on.
#define OPERATION_ROW(name) OPERATION_##name,
enum { OPERATION_TABLE(OPERATION_ROW) FIRST_FORMULA };
#undef OPERATION_ROW

// kernels/common/interpreter.cl has the same struct.
struct instruction {
    int32_t operation;
    int32_t result, x, y, z; // Registers.
    int32_t input, type;     // The number of a buffer, and the type of its elements.
    int32_t unused;
    int64_t value, step, last;
    int64_t strides[INTERPRETED_RANK];
};

// Whether the interpreter can load, store and compute elements of this type.
bool is_interpreted_type(cld_type type);
// The type as which elements of this type are loaded and stored.
cld_type memory_type(cld_type type);
// f32, i64 or u64: the type in which elements of this type are computed.
cld_type register_type(cld_type type);
// The operation that applies an elementwise primitive to operands of the register type `from`, or
// -1. `to` is the type of a cast's result, and is 0 for any other primitive.
int32_t formula_operation(enum primitive primitive, cld_type from, cld_type to);

// Gives the kernel the numbers of the operations and types, and the formulas as a function.
void define_instruction_set(struct writer *writer);
