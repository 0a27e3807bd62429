// A program is a loop for each reduction, and then the store. Each of these phases computes anew
// all that it needs but the reductions' results, so registers are allocated by counting uses.
#include "daemon/compiler/interpreter/bytecode.h"

#include <string.h>

#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/templates/template.h"

// What the translation knows of a term.
struct term_register {
    int32_t number;
    bool is_computed;
    bool is_kept;  // It is a reduction's result, and lasts to the end of the program.
    bool is_seen;  // By the search for reductions.
    unsigned uses; // Those still to come in this phase.
};

struct translator {
    struct bytecode *bytecode;
    struct arena *arena;
    const struct group *group;
    struct term_register *registers; // By term.
    uint32_t taken;                  // A bit for each register.
    int shift;                       // 1 if the domain gained a first dimension of size 1.
    bool failed;
};

static int32_t take_register(struct translator *translator) {
    translator->failed |= translator->taken == UINT32_MAX;
    if (translator->failed) return 0;
    int32_t number = __builtin_ctz(~translator->taken);
    translator->taken |= 1U << number;
    return number;
}

static void free_register(struct translator *translator, int32_t number) {
    translator->taken &= ~(1U << number);
}

static void emit(struct translator *translator, struct instruction instruction) {
    translator->failed |= instruction.operation < 0;
    LIST_ADD(translator->arena, translator->bytecode->instructions, instruction);
}

static void emit_access(struct translator *translator, struct instruction instruction,
                        const struct access *access) {
    instruction.value = access->offset;
    for (int i = 0; i < translator->group->domain.rank; i++)
        instruction.strides[i + translator->shift] = access->strides[i];
    emit(translator, instruction);
}

static void emit_number(struct translator *translator, int32_t result, cld_type type,
                        union scalar number) {
    struct instruction instruction = {OPERATION_WHOLE, result, .value = number.whole};
    if (type_is_float(type)) {
        instruction = (struct instruction){OPERATION_REAL, result};
        scalar_write(CLD_F32, number, &instruction.value, 0);
    }
    emit(translator, instruction);
}

// Brings the integer in register x into the range of its type.
static void emit_wrap(struct translator *translator, int32_t result, int32_t x, cld_type type) {
    bool is_signed = type == CLD_I8 || type == CLD_I16 || type == CLD_I32;
    emit(translator,
         (struct instruction){is_signed ? OPERATION_WRAP_SIGNED : OPERATION_WRAP_UNSIGNED, result,
                              x, .value = 64 - 8 * (int64_t)type_size(type)});
}

static void emit_formula(struct translator *translator, struct instruction instruction,
                         enum primitive primitive, cld_type type) {
    instruction.operation = formula_operation(primitive, register_type(type), 0);
    emit(translator, instruction);
    bool is_narrow = !type_is_float(type) && type != CLD_BOOL && type_size(type) < sizeof(int64_t);
    if (is_narrow && !primitives[primitive].gives_bool)
        emit_wrap(translator, instruction.result, instruction.result, type);
}

static void emit_cast(struct translator *translator, int32_t result, int32_t x, cld_type from,
                      cld_type to) {
    from = register_type(from);
    if (from == CLD_U64 && !type_is_float(to)) from = CLD_I64;
    int32_t operation = formula_operation(CAST, from, to);
    if (operation >= 0) {
        emit(translator, (struct instruction){operation, result, x});
    } else if (from == CLD_F32 && to == CLD_F32) {
        emit_formula(translator, (struct instruction){.result = result, x}, COPY, to);
    } else if (from == CLD_F32 || type_is_float(to)) {
        cld_type between = from == CLD_F32 ? CLD_I32 : CLD_F32;
        emit_cast(translator, result, x, from, between);
        emit_cast(translator, result, result, between, to);
    } else {
        emit_wrap(translator, result, x, to);
    }
}

static void emit_bitcast(struct translator *translator, int32_t result, int32_t x, cld_type from,
                         cld_type to) {
    if (to == CLD_F32) {
        emit(translator, (struct instruction){OPERATION_REAL_OF_BITS, result, x});
        return;
    }
    if (from == CLD_F32) emit(translator, (struct instruction){OPERATION_BITS_OF_REAL, result, x});
    emit_wrap(translator, result, from == CLD_F32 ? result : x, to);
}

// Makes `instruction` read the node from memory.
static void set_input(struct translator *translator, struct instruction *instruction,
                      const struct node *node) {
    struct bytecode *bytecode = translator->bytecode;
    size_t input = 0;
    while (input < bytecode->inputs.count && bytecode->inputs.items[input] != node) input++;
    if (input == bytecode->inputs.count) LIST_ADD(translator->arena, bytecode->inputs, node);
    translator->failed |= input >= INTERPRETED_INPUTS || !is_interpreted_type(node->stored);
    instruction->input = (int32_t)input;
    instruction->type = memory_type(node->stored);
}

// The columns that the term reads, which in a paired epilogue are not simply those of the domain.
static struct access columns_of(const struct term *term) {
    struct access access = term->access;
    for (int i = 0; i < term->group->domain.rank; i++)
        if (term->group->roles[i] != ROLE_COLUMN) access.strides[i] = 0;
    return access;
}

static void emit_product(struct translator *translator, const struct term *term, int32_t result) {
    static const enum role roles[] = {ROLE_OUTER, ROLE_ROW, ROLE_COLUMN};
    int32_t places[LENGTH(roles)];
    for (size_t i = 0; i < LENGTH(roles); i++) {
        struct access access =
            roles[i] == ROLE_COLUMN ? columns_of(term) : group_dense_access(term->group, roles[i]);
        places[i] = take_register(translator);
        emit_access(translator, (struct instruction){OPERATION_POSITION, places[i]}, &access);
    }
    const struct node *product = translator->group->product;
    bool attends = product->primitive == ATTENTION;
    emit(translator, (struct instruction){attends ? OPERATION_ATTENTION : OPERATION_PRODUCT, result,
                                          places[0], places[1], places[2]});
    if (!type_is_float(product->type)) emit_wrap(translator, result, result, product->type);
    for (size_t i = 0; i < LENGTH(roles); i++) free_register(translator, places[i]);
}

// `instruction` has the registers of the result and the operands.
static void emit_computation(struct translator *translator, const struct node *node,
                             struct instruction instruction) {
    struct bytecode *bytecode = translator->bytecode;
    cld_type from = node->operands[node->operand_count - 1]->type;
    switch (node->primitive) {
    case CAST: emit_cast(translator, instruction.result, instruction.x, from, node->type); break;
    case BITCAST:
        emit_bitcast(translator, instruction.result, instruction.x, from, node->type);
        break;
    case CHECK_INDEX:
        instruction.operation = OPERATION_CHECK;
        instruction.value = (int64_t)bytecode->checks.count;
        LIST_ADD(translator->arena, bytecode->checks, node->label);
        emit(translator, instruction);
        break;
    case GATHER:
        instruction = (struct instruction){
            OPERATION_GATHER, instruction.result,        instruction.y,
            instruction.z,    .step = node->gather.step, .last = node->gather.extent - 1};
        set_input(translator, &instruction, node->operands[0]);
        emit(translator, instruction);
        break;
    default: emit_formula(translator, instruction, node->primitive, from);
    }
}

static struct term_register *register_of(struct translator *translator, const struct term *term) {
    return &translator->registers[resolved(term)->index];
}

static void count_uses(struct translator *translator, const struct term *term) {
    term = resolved(term);
    struct term_register *known = register_of(translator, term);
    if (known->is_kept || known->uses++) return;
    known->is_computed = false;
    for (size_t i = 0; i < LENGTH(term->operands); i++)
        if (term->operands[i]) count_uses(translator, term->operands[i]);
}

static void end_use(struct translator *translator, const struct term *term) {
    struct term_register *known = register_of(translator, term);
    if (!known->is_kept && !--known->uses) free_register(translator, known->number);
}

// Returns the register that holds the term, until the last of its uses ends.
static int32_t evaluate(struct translator *translator, const struct term *term) {
    term = resolved(term);
    struct term_register *known = register_of(translator, term);
    if (known->is_computed) return known->number;
    int32_t operands[LENGTH(term->operands)] = {0};
    for (size_t i = 0; i < LENGTH(operands); i++)
        if (term->operands[i]) operands[i] = evaluate(translator, term->operands[i]);
    for (size_t i = 0; i < LENGTH(operands); i++)
        if (term->operands[i]) end_use(translator, term->operands[i]);
    known->number = take_register(translator);
    known->is_computed = true;

    struct instruction instruction = {OPERATION_POSITION, known->number, operands[0], operands[1],
                                      operands[2]};
    switch (term->kind) {
    case TERM_SCALAR:
        emit_number(translator, known->number, term->node->type, *term->node->known);
        break;
    case TERM_LOAD:
        instruction.operation = OPERATION_LOAD;
        set_input(translator, &instruction, term->node);
        emit_access(translator, instruction, &term->access);
        break;
    case TERM_POSITION: emit_access(translator, instruction, &term->access); break;
    case TERM_PRODUCT:
    case TERM_PARTNER: emit_product(translator, term, known->number); break;
    default: emit_computation(translator, term->node, instruction);
    }
    return known->number;
}

// Makes a loop over the inner dimensions of the instructions from `start` on.
static void close_loop(struct translator *translator, size_t start) {
    struct bytecode *bytecode = translator->bytecode;
    int64_t length = (int64_t)(bytecode->instructions.count - start) + 1;
    emit(translator, (struct instruction){OPERATION_REPEAT, .value = -length});
    bytecode->steps += (double)length * (double)(group_count(translator->group, ROLE_INNER) - 1);
}

// One chain adds up what other kernels spread over lanes or work-items, so it is compensated.
static void translate_reduction(struct translator *translator, const struct term *term) {
    cld_type type = term->node->type;
    enum primitive combine = term->node->combine.by;
    bool is_compensated = combine == ADD && type_is_float(type);
    int32_t total = take_register(translator), error = take_register(translator);
    emit_number(translator, total, type, identity_of(combine, type));
    if (is_compensated) emit_number(translator, error, type, (union scalar){0});

    size_t start = translator->bytecode->instructions.count;
    count_uses(translator, term->operands[0]);
    int32_t x = evaluate(translator, term->operands[0]);
    if (is_compensated) emit(translator, (struct instruction){OPERATION_SUM, total, x, error});
    else emit_formula(translator, (struct instruction){.result = total, total, x}, combine, type);
    end_use(translator, term->operands[0]);
    close_loop(translator, start);
    free_register(translator, error);
    *register_of(translator, term) = (struct term_register){total, true, true, true};
}

// Translates the reductions that the term needs, each after those that it needs itself.
static void translate_reductions(struct translator *translator, const struct term *term) {
    term = resolved(term);
    if (register_of(translator, term)->is_seen) return;
    register_of(translator, term)->is_seen = true;
    translator->failed |= !is_interpreted_type(term->node->type);
    for (size_t i = 0; i < LENGTH(term->operands); i++)
        if (term->operands[i]) translate_reductions(translator, term->operands[i]);
    if (term->kind == TERM_REDUCE) translate_reduction(translator, term);
}

static void translate_store(struct translator *translator) {
    const struct group *group = translator->group;
    size_t start = translator->bytecode->instructions.count;
    count_uses(translator, group->root);
    struct instruction store = {OPERATION_STORE, .x = evaluate(translator, group->root),
                                .type = memory_type(group->result->stored)};
    if (group->range != group->result) emit_access(translator, store, &group->store);
    if (group->range) {
        struct access from_start = group->store;
        from_start.offset = 0;
        emit_access(translator, (struct instruction){OPERATION_WIDEN, .x = store.x}, &from_start);
    }
    bool loops = false;
    for (int i = 0; i < group->domain.rank; i++)
        loops |= group->roles[i] == ROLE_INNER && group->store.strides[i];
    if (loops) close_loop(translator, start);
    emit(translator, (struct instruction){OPERATION_STOP});
}

bool bytecode_init(struct bytecode *bytecode, struct graph *graph, const struct group *group) {
    int outer_rank = 0;
    while (outer_rank < group->domain.rank && group->roles[outer_rank] != ROLE_INNER) outer_rank++;
    int shift = outer_rank == 0;
    *bytecode = (struct bytecode){.outer_rank = outer_rank + shift, group->domain.rank + shift};
    if (bytecode->rank > INTERPRETED_RANK || !is_interpreted_type(group->result->stored))
        return false;

    struct translator translator = {
        bytecode, &graph->arena, group,
        ARENA_NEW(&graph->arena, struct term_register, group->terms.count), .shift = shift};
    struct instruction domain = {.strides = {1}};
    memcpy(domain.strides + shift, group->domain.dims, group->domain.rank * sizeof(int64_t));
    emit(&translator, domain);
    translate_reductions(&translator, group->root);
    translate_store(&translator);
    bytecode->steps += (double)bytecode->instructions.count;
    return !translator.failed;
}
