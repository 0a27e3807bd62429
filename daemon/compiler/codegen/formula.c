#include "daemon/compiler/codegen/formula.h"

#include <string.h>

const char *vector_type(struct writer *writer, cld_type type, int lanes) {
    return lanes > 1 ? format(writer, "%s%d", value_type(type), lanes) : value_type(type);
}

static cld_type integer_like(cld_type type, bool is_signed) {
    switch (type_size(type_widened(type))) {
    case 1: return is_signed ? CLD_I8 : CLD_U8;
    case 2: return is_signed ? CLD_I16 : CLD_U16;
    case 4: return is_signed ? CLD_I32 : CLD_U32;
    default: return is_signed ? CLD_I64 : CLD_U64;
    }
}

// Vectors use the functions of math.cl, in which no lane can affect another.
static const char *function_prefix(struct writer *writer, cld_type type, int lanes) {
    if (lanes == 1) return "";
    writer->uses_math = true;
    return type == CLD_F64 ? "vector_f64_" : "vector_";
}

static const char *placeholder(struct writer *writer, char letter, cld_type type, int lanes,
                               const char *const *operands) {
    switch (letter) {
    case 'T': return vector_type(writer, type, lanes);
    case 'U': return vector_type(writer, integer_like(type, false), lanes);
    case 'S': return vector_type(writer, integer_like(type, true), lanes);
    case 'B': return vector_type(writer, CLD_BOOL, lanes);
    case 'F': return function_prefix(writer, type, lanes);
    default: return operands[letter - '0'];
    }
}

static const char *formula_of(const struct writer *writer, enum primitive primitive,
                              cld_type type) {
    static const char *const coarse[PRIMITIVE_COUNT] = {[EXP] = "coarse_exp($0)",
                                                        [TANH] = "coarse_tanh($0)",
                                                        [ERF] = "coarse_erf($0)",
                                                        [DIVIDE] = "$0 * coarse_reciprocal($1)"};
    if (!type_is_float(type)) return primitives[primitive].on_integers;
    // A GPU has an instruction for each of these functions, and a CPU for neither.
    if (primitive == CLAMP && !is_cpu(writer->planner->target)) return "fmin(fmax($0, $1), $2)";
    bool is_coarse = coarse[primitive] && type != CLD_F64 && writer->has_coarse_math;
    return is_coarse ? coarse[primitive] : primitives[primitive].on_floats;
}

const char *formula_text(struct writer *writer, enum primitive primitive, cld_type type, int lanes,
                         const char *const *operands) {
    const char *rest = formula_of(writer, primitive, type);
    struct text text = {0};
    for (const char *mark; (mark = strchr(rest, '$')); rest = mark + 2) {
        text_add_bytes(&text, rest, (size_t)(mark - rest));
        TEXT_ADD_ALL(&text, placeholder(writer, mark[1], type, lanes, operands));
    }
    TEXT_ADD_ALL(&text, rest);
    const char *formula =
        arena_duplicate(&writer->planner->graph->arena, text.characters, text.length + 1);
    text_deinit(&text);
    return formula;
}

const char *cast_text(struct writer *writer, cld_type from, cld_type to, int lanes, const char *x) {
    const char *type = vector_type(writer, to, lanes);
    if (to == CLD_BOOL)
        return format(writer, "convert_%s(%s != (%s)0) & (%s)1", type, x,
                      vector_type(writer, from, lanes), type);
    if (type_is_float(from) && !type_is_float(to)) {
        if (type_size(to) >= 4) return format(writer, "convert_%s_sat(%s)", type, x);
        x = format(writer, "convert_%s_sat(%s)", vector_type(writer, CLD_I32, lanes), x);
    }
    if (type_widened(from) != type_widened(to)) x = format(writer, "convert_%s(%s)", type, x);
    if (type_widened(to) == to) return x;
    return format(writer, "ROUND_TO(%s, %s, %s)", type_name(to), lanes > 1 ? "LANES" : "", x);
}

// Whether the last bit of the term's operand can make a whole step in its value. Recomputed work,
// such as a zero point, is never coarse.
static bool is_discontinuous(const struct term *term) {
    enum primitive primitive = term->node->primitive;
    if (term->kind != TERM_COMPUTE || term->node->is_recomputed ||
        !type_is_float(term->node->operands[0]->type))
        return false;
    return (primitive >= FLOOR && primitive <= ROUND) || primitive == REMAINDER ||
           primitive == EQUAL || primitive == BITCAST ||
           (primitive == CAST && !type_is_float(term->node->type));
}

bool allows_coarse_math(const struct writer *writer) {
    const struct group *group = writer->group;
    bool allows = !is_cpu(writer->planner->target) && group->result->stored == CLD_F16 &&
                  writer->planner->options->precision == CLD_PRECISION_F16;
    for (size_t i = 0; allows && i < group->terms.count; i++)
        allows = !is_discontinuous(group->terms.items[i]);
    return allows;
}
