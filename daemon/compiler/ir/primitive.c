#include "daemon/compiler/ir/primitive.h"

#include <stddef.h>

// Signed overflow is undefined in OpenCL C, and an index must never be.
#define WRAPPING(sign) "as_$T(($U)(as_$U($0) " sign " as_$U($1)))"
#define TRUTH(test) "convert_$B(" test ") & ($B)1"
#define EITHER(expression) expression, expression
// Division traps on a CPU when the divisor is 0, and when the lowest integer is divided by -1.
#define MINUS_ONE "(($1 < ($T)0) & ($1 == ($T)-1))"
#define SAFE_DIVISOR "((($1 == ($T)0) | " MINUS_ONE ") ? ($T)1 : $1)"
#define NEGATED "as_$T(($U)(($U)0 - as_$U($0)))"
#define SHIFTS_OUT "as_$U($1) >= ($U)(8 * sizeof($T) / vec_step($T))"

const struct primitive_info primitives[PRIMITIVE_COUNT] = {
    [INPUT] = {"input"},
    [WEIGHT] = {"weight"},
    [LITERAL] = {"literal"},
    [IOTA] = {"iota"},
    [NONCE] = {"nonce"},
    [TRIP] = {"trip"},

    [COPY] = {"copy", 1, false, EITHER("$0")},
    [CAST] = {"cast", 1},
    [BITCAST] = {"bitcast", 1},
    [NEGATE] = {"negate", 1, false, "-$0", NEGATED},
    [ABS] = {"abs", 1, false, "fabs($0)", "as_$T(($U)abs($0))"},
    [FLOOR] = {"floor", 1, false, "floor($0)", "$0"},
    [CEIL] = {"ceil", 1, false, "ceil($0)", "$0"},
    [ROUND] = {"round", 1, false, "rint($0)", "$0"},
    [SQRT] = {"sqrt", 1, false, "sqrt($0)"},
    [EXP] = {"exp", 1, false, "$Fexp($0)"},
    [EXPM1] = {"expm1", 1, false, "$Fexpm1($0)"},
    [LOG] = {"log", 1, false, "$Flog($0)"},
    [LOG1P] = {"log1p", 1, false, "$Flog1p($0)"},
    [SIN] = {"sin", 1, false, "$Fsin($0)"},
    [COS] = {"cos", 1, false, "$Fcos($0)"},
    [TAN] = {"tan", 1, false, "$Ftan($0)"},
    [ASIN] = {"asin", 1, false, "$Fasin($0)"},
    [ACOS] = {"acos", 1, false, "$Facos($0)"},
    [ATAN] = {"atan", 1, false, "$Fatan($0)"},
    [SINH] = {"sinh", 1, false, "$Fsinh($0)"},
    [COSH] = {"cosh", 1, false, "$Fcosh($0)"},
    [TANH] = {"tanh", 1, false, "$Ftanh($0)"},
    [ASINH] = {"asinh", 1, false, "$Fasinh($0)"},
    [ACOSH] = {"acosh", 1, false, "$Facosh($0)"},
    [ATANH] = {"atanh", 1, false, "$Fatanh($0)"},
    [ERF] = {"erf", 1, false, "$Ferf($0)"},
    [ADD] = {"add", 2, false, "$0 + $1", WRAPPING("+")},
    [SUBTRACT] = {"subtract", 2, false, "$0 - $1", WRAPPING("-")},
    [MULTIPLY] = {"multiply", 2, false, "$0 * $1", WRAPPING("*")},
    [DIVIDE] = {"divide", 2, false, "$0 / $1",
                "$1 == ($T)0 ? ($T)0 : " MINUS_ONE " ? " NEGATED " : $0 / " SAFE_DIVISOR},
    [REMAINDER] = {"remainder", 2, false, "$Ffmod($0, $1)", "$0 % " SAFE_DIVISOR},
    [POWER] = {"power", 2, false, "$Fpow($0, $1)"},
    [MAXIMUM] = {"maximum", 2, false, "(($0 > $1) | ($0 != $0)) ? $0 : $1", "max($0, $1)"},
    [MINIMUM] = {"minimum", 2, false, "(($0 < $1) | ($0 != $0)) ? $0 : $1", "min($0, $1)"},
    [EQUAL] = {"equal", 2, true, EITHER(TRUTH("$0 == $1"))},
    [LESS] = {"less", 2, true, EITHER(TRUTH("$0 < $1"))},
    [LESS_EQUAL] = {"less_equal", 2, true, EITHER(TRUTH("$0 <= $1"))},
    [AND] = {"and", 2, false, NULL, "$0 & $1"},
    [OR] = {"or", 2, false, NULL, "$0 | $1"},
    [XOR] = {"xor", 2, false, NULL, "$0 ^ $1"},
    [SHIFT_LEFT] = {"shift_left", 2, false, NULL, SHIFTS_OUT " ? ($T)0 : " WRAPPING("<<")},
    [SHIFT_RIGHT] = {"shift_right", 2, false, NULL,
                     SHIFTS_OUT " ? ($0 < ($T)0 ? ($T)-1 : ($T)0) : $0 >> $1"},
    [WHERE] = {"where", 3, false, EITHER("convert_$S($0) != ($S)0 ? $1 : $2")},
    [CLAMP] = {"clamp", 3, false, "min($1 < $0 ? $0 : $1, $2)"},
    [FMA] = {"fma", 3, false, "fma($0, $1, $2)"},
    [CHECK_INDEX] = {"check_index", 2},

    [VIEW] = {"view", 1},
    [GATHER] = {"gather", 3},
    [CONCAT] = {"concat", VARIADIC},
    [REDUCE] = {"reduce", 1},
    [PACK_BLOCKS] = {"pack_blocks", VARIADIC},
    [DEQUANTIZE] = {"dequantize", VARIADIC},
    [ATTENTION] = {"attention", VARIADIC},
    [MATMUL] = {"matmul", VARIADIC},
    [SCAN] = {"scan", 1},
    [SCATTER] = {"scatter", 3},
    [MERGE] = {"merge", 2},
    [SUPPRESS] = {"suppress", 4},
    [RECURRENCE] = {"recurrence", 6},
    [CARRIED] = {"carried", 1},
    [LOOP_END] = {"loop_end", VARIADIC},
    [LOOP_RESULT] = {"loop_result", 1},
    [PACK] = {"pack", 1},
    [RANGE] = {"range", 2},
};
