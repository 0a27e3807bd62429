#include "daemon/compiler/interpreter/instructions.h"

#include "daemon/compiler/codegen/formula.h"

static const cld_type stored_types[] = {CLD_BOOL, CLD_U8,  CLD_I8,  CLD_U16,  CLD_I16, CLD_U32,
                                        CLD_I32,  CLD_U64, CLD_I64, CLD_BF16, CLD_F16, CLD_F32};
static const cld_type register_types[] = {CLD_F32, CLD_I64, CLD_U64};

// Every other cast is one of these and a wrap, or two of these.
static const struct {
    cld_type from, to;
} casts[] = {{CLD_F32, CLD_BOOL}, {CLD_F32, CLD_I32}, {CLD_F32, CLD_U32},  {CLD_F32, CLD_I64},
             {CLD_F32, CLD_U64},  {CLD_F32, CLD_F16}, {CLD_F32, CLD_BF16}, {CLD_I64, CLD_BOOL},
             {CLD_I64, CLD_F32},  {CLD_U64, CLD_F32}};

bool is_interpreted_type(cld_type type) {
    for (size_t i = 0; i < LENGTH(stored_types); i++)
        if (stored_types[i] == type) return true;
    return type_is_storage(type);
}

cld_type memory_type(cld_type type) { return type_is_storage(type) ? CLD_U8 : type; }

cld_type register_type(cld_type type) {
    if (type_is_float(type)) return CLD_F32;
    return type == CLD_U64 ? CLD_U64 : CLD_I64;
}

int32_t formula_operation(enum primitive primitive, cld_type from, cld_type to) {
    for (size_t i = 0; primitive == CAST && i < LENGTH(casts); i++)
        if (casts[i].from == from && casts[i].to == to) return FIRST_FORMULA + (int32_t)i;
    const struct primitive_info *info = &primitives[primitive];
    if (!(from == CLD_F32 ? info->on_floats : info->on_integers)) return -1;
    size_t place = from == CLD_F32 ? 0 : from == CLD_I64 ? 1 : 2;
    return (int32_t)(FIRST_FORMULA + LENGTH(casts) + primitive * LENGTH(register_types) + place);
}

static const char *register_text(struct writer *writer, cld_type type, char name) {
    if (type == CLD_F32) return format(writer, "reals[%c]", name);
    return format(writer, "as_%s(wholes[%c])", vector_type(writer, type, writer->lanes), name);
}

static void write_case(struct writer *writer, int32_t operation, cld_type type, const char *text) {
    text_add(&writer->body, "    case %d: ", operation);
    if (type_is_float(type)) text_add(&writer->body, "reals[result] = %s; break;\n", text);
    else
        text_add(&writer->body, "wholes[result] = convert_%s(%s); break;\n",
                 vector_type(writer, CLD_I64, writer->lanes), text);
}

// The driver's functions on vectors would take a third of the interpreter's compilation.
static bool is_rare(enum primitive primitive) {
    static const enum primitive rare[] = {EXPM1, LOG1P, TAN,   ASIN,  ACOS,  ATAN,
                                          SINH,  COSH,  ASINH, ACOSH, ATANH, REMAINDER};
    for (size_t i = 0; i < LENGTH(rare); i++)
        if (rare[i] == primitive) return true;
    return false;
}

static void write_case_by_lanes(struct writer *writer, int32_t operation,
                                enum primitive primitive) {
    const char *operands[] = {"REAL(reals[x])", "REAL(reals[y])"};
    text_add(&writer->body, "    case %d: FOR_LANES(LANES) REAL(reals[result]) = %s; break;\n",
             operation, formula_text(writer, primitive, CLD_F32, 1, operands));
}

static void write_formula(struct writer *writer, enum primitive primitive, cld_type type) {
    int32_t operation = formula_operation(primitive, type, 0);
    if (operation < 0) return;
    if (type == CLD_F32 && writer->lanes > 1 && is_rare(primitive)) {
        write_case_by_lanes(writer, operation, primitive);
        return;
    }
    const char *operands[] = {register_text(writer, primitive == WHERE ? CLD_I64 : type, 'x'),
                              register_text(writer, type, 'y'), register_text(writer, type, 'z')};
    write_case(writer, operation, primitives[primitive].gives_bool ? CLD_BOOL : type,
               formula_text(writer, primitive, type, writer->lanes, operands));
}

// Mesa makes nested branches of a switch, and its llvmpipe goes wrong if they nest too deep.
enum { PRIMITIVES_IN_A_SWITCH = 8 };

void define_instruction_set(struct writer *writer) {
#define DEFINE_OPERATION(name) define_number(writer, "OPERATION_" #name, OPERATION_##name);
    OPERATION_TABLE(DEFINE_OPERATION)
    for (size_t i = 0; i < LENGTH(stored_types); i++)
        define_number(writer, format(writer, "STORED_%s", type_name(stored_types[i])),
                      stored_types[i]);
    define_number(writer, "REGISTERS", REGISTERS);
    define_number(writer, "RANK", INTERPRETED_RANK);
    define(writer, "Reals", vector_type(writer, CLD_F32, writer->lanes));
    define(writer, "Wholes", vector_type(writer, CLD_I64, writer->lanes));

    text_add(&writer->body, "#include \"common/elements.cl\"\n"
                            "OUTLINED void apply_formula(int operation, Reals *reals, "
                            "Wholes *wholes, int result, int x, int y, int z) {\n"
                            "    switch (operation) {\n");
    for (size_t i = 0; i < LENGTH(casts); i++)
        write_case(writer, formula_operation(CAST, casts[i].from, casts[i].to), casts[i].to,
                   cast_text(writer, casts[i].from, casts[i].to, writer->lanes,
                             register_text(writer, casts[i].from, 'x')));
    for (enum primitive primitive = COPY; is_elementwise(primitive); primitive++) {
        if (!is_cpu(writer->planner->target) && primitive % PRIMITIVES_IN_A_SWITCH == 0)
            text_add(&writer->body, "    }\n    switch (operation) {\n");
        for (size_t i = 0; i < LENGTH(register_types); i++)
            write_formula(writer, primitive, register_types[i]);
    }
    text_add(&writer->body, "    }\n}\n");
}
