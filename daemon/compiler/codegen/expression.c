#include "daemon/compiler/codegen/expression.h"

#include <assert.h>

#include "daemon/compiler/codegen/expression_cache.h"
#include "daemon/compiler/codegen/expression_cost.h"
#include "daemon/compiler/codegen/formula.h"
#include "daemon/compiler/ir/product.h"

// What a term is called in the kernel's text.
struct term_variable {
    const char *name;
    int number;    // Ends each of its names. 0 until it has one.
    int loop;      // The loop in which `name` was computed; 0 is outside all loops.
    axis_set axes; // The axes that its value depends on, once `has_axes`.
    bool has_axes;
    bool is_held; // It has an array, with an element for each step through a short row.
    const char *pointer, *position,
        *lane_stride; // The text of its access, once that has been passed.
};

struct emitter {
    struct writer *writer;
    const struct group *group;
    enum traversal traversal;
    int lane_axis;
    expression_arguments arguments; // Those that it has passed.
    axis_set inner;
    struct term_variable *variables;
    const char *sizes[MAX_RANK];
    int loop, loop_count, indent, numbered;
    bool allows_coarse_math;
};

static void line(struct emitter *emitter, const char *text) {
    for (int i = 0; i < emitter->indent; i++) TEXT_ADD_ALL(&emitter->writer->body, "    ");
    TEXT_ADD_ALL(&emitter->writer->body, text, "\n");
}

#define TEXT(...) format(emitter->writer, __VA_ARGS__)
#define LINE(...) line(emitter, TEXT(__VA_ARGS__))

// A prologue shares its kernel with an epilogue, so its names end in other numbers.
static int first_number(enum traversal traversal) {
    return traversal == BY_PROLOGUE || traversal == BY_OPERAND ? 1000 : 0;
}

static bool has_short_row(const struct emitter *emitter) {
    return emitter->traversal == BY_SHORT_ROW || emitter->traversal == BY_EAGER_ROW ||
           emitter->traversal == BY_PROLOGUE;
}

static axis_set axes_with_role(const struct group *group, enum role role) {
    axis_set axes = 0;
    for (int i = 0; i < group->domain.rank; i++)
        if (group->roles[i] == role) axes |= AXIS(i);
    return axes;
}

// `term` is NULL for an argument of the domain or of the store.
static const char *pass(struct emitter *emitter, int kind, const char *name,
                        const struct term *term, int axis) {
    struct expression_argument argument = {kind, name, term ? (int)term->index : OF_STORE, axis};
    LIST_ADD(&emitter->writer->planner->graph->arena, emitter->arguments, argument);
    return pass_expression_argument(emitter->writer, &argument);
}

static struct term_variable *variable_of(struct emitter *emitter, const struct term *term) {
    return &emitter->variables[resolved(term)->index];
}

// Terms are numbered as they are written, so that groups that compute alike get the same text, and
// share a kernel.
static const char *name_for(struct emitter *emitter, const char *prefix, const struct term *term) {
    struct term_variable *variable = variable_of(emitter, term);
    if (!variable->number) variable->number = ++emitter->numbered;
    return TEXT("%s%d", prefix, variable->number);
}

static const char *pass_for(struct emitter *emitter, int kind, const char *prefix,
                            const struct term *term) {
    return pass(emitter, kind, name_for(emitter, prefix, term), term, 0);
}

static axis_set axes_of(struct emitter *emitter, const struct term *term) {
    term = resolved(term);
    struct term_variable *variable = variable_of(emitter, term);
    if (variable->has_axes) return variable->axes;
    for (int i = 0; i < 3; i++)
        if (term->operands[i]) variable->axes |= axes_of(emitter, term->operands[i]);
    for (int i = 0; i < emitter->group->domain.rank; i++)
        if (is_sum(term) || (has_address(term) && term->access.strides[i]))
            variable->axes |= AXIS(i);
    if (term->kind == TERM_REDUCE) variable->axes &= ~emitter->inner;
    variable->has_axes = true;
    return variable->axes;
}

static int lanes_along(struct emitter *emitter, axis_set axes) {
    return emitter->lane_axis >= 0 && axes & AXIS(emitter->lane_axis) ? emitter->writer->lanes : 1;
}

static int lanes_of(struct emitter *emitter, const struct term *term) {
    return lanes_along(emitter, axes_of(emitter, term));
}

static const char *size_text(struct emitter *emitter, int axis) {
    if (written_size(emitter->writer, axis)) return TEXT("%d", written_size(emitter->writer, axis));
    if (!emitter->sizes[axis])
        emitter->sizes[axis] =
            pass(emitter, ARGUMENT_SIZE, TEXT("size%d", first_number(emitter->traversal) + axis),
                 NULL, axis);
    return emitter->sizes[axis];
}

// Writes the code that takes `flat`, a row-major index over `axes`, apart into coordinates.
static void write_coordinates(struct emitter *emitter, const char *flat, axis_set axes) {
    for (int i = MAX_RANK - 1; i >= 0; i--) {
        if (!(axes & AXIS(i))) continue;
        axes &= ~AXIS(i);
        if (!axes) {
            LINE("index i%d = %s;", i, flat);
            return;
        }
        LINE("index i%d = %s %% %s;", i, flat, size_text(emitter, i));
        LINE("%s /= %s;", flat, size_text(emitter, i));
    }
}

// Strides are arguments, with two exceptions that are written into the code: a stride of 0, and a
// stride of 1 on the last dimension of a role.
static void pass_strides(struct emitter *emitter, struct term_variable *variable, const char *name,
                         const struct term *term) {
    const struct group *group = emitter->group;
    const struct access *access = term ? &term->access : &group->store;
    variable->position = NULL;
    variable->lane_stride = "0";
    for (int i = 0; i < group->domain.rank; i++) {
        if (access->strides[i] == 0) continue;
        bool unit = access->strides[i] == 1 && i == last_with_role(group, group->roles[i]);
        const char *stride =
            unit ? "1" : pass(emitter, ARGUMENT_STRIDE, TEXT("%s_%d", name, i), term, i);
        const char *part = unit ? TEXT("i%d", i) : TEXT("i%d * %s", i, stride);
        variable->position = variable->position ? TEXT("%s + %s", variable->position, part) : part;
        if (i == emitter->lane_axis) variable->lane_stride = stride;
    }
    if (!variable->position) variable->position = "0";
}

static const char *load_text(struct emitter *emitter, const struct term *term) {
    struct term_variable *variable = variable_of(emitter, term);
    if (!variable->pointer) {
        variable->pointer = pass_for(emitter, ARGUMENT_LOAD, "in", term);
        pass_strides(emitter, variable, variable->pointer, term);
    }
    const char *type = type_name(term->node->stored);
    if (lanes_of(emitter, term) == 1)
        return TEXT("read_%s(%s + (%s))", type, variable->pointer, variable->position);
    return TEXT("load_%s(%s + (%s), %s, count)", type, variable->pointer, variable->position,
                variable->lane_stride);
}

// The position of the first lane.
static const char *position_text(struct emitter *emitter, const struct term *term) {
    struct term_variable *variable = variable_of(emitter, term);
    if (!variable->pointer) {
        variable->pointer = pass_for(emitter, ARGUMENT_POSITION, "at", term);
        pass_strides(emitter, variable, variable->pointer, term);
    }
    return TEXT("%s + %s", variable->pointer, variable->position);
}

static const char *value_of(struct emitter *emitter, const struct term *term);

static const char *value_in_lanes(struct emitter *emitter, const struct term *term, int lanes) {
    const char *name = value_of(emitter, term);
    if (lanes_of(emitter, term) == lanes) return name;
    return TEXT("((%s)(%s))", vector_type(emitter->writer, term->node->type, lanes), name);
}

// Arguments that a term needs in every loop are passed once, and remembered in its variable.
static void pass_gather(struct emitter *emitter, const struct term *term,
                        struct term_variable *variable) {
    variable->pointer = pass_for(emitter, ARGUMENT_TABLE, "table", term);
    variable->position = pass_for(emitter, ARGUMENT_LAST_INDEX, "last", term);
    variable->lane_stride = pass_for(emitter, ARGUMENT_STEP, "step", term);
}

static const char *gather_text(struct emitter *emitter, const struct term *term) {
    struct term_variable *variable = variable_of(emitter, term);
    if (!variable->pointer) pass_gather(emitter, term, variable);
    const struct term *index = term->operands[1], *base = resolved(term->operands[2]);
    const char *type = type_name(term->node->operands[0]->stored);
    const char *shift = TEXT("clamp(%s, 0L, (long)%s) * (long)%s", value_of(emitter, index),
                             variable->position, variable->lane_stride);
    if (lanes_of(emitter, term) == 1)
        return TEXT("read_%s(%s + (%s + %s))", type, variable->pointer, value_of(emitter, base),
                    shift);
    if (lanes_of(emitter, index) > 1 || base->kind != TERM_POSITION)
        return TEXT("gather_%s(%s, %s + %s)", type, variable->pointer, value_of(emitter, base),
                    shift);
    const char *first = position_text(emitter, base);
    return TEXT("load_%s(%s + (%s + %s), %s, count)", type, variable->pointer, first, shift,
                variable_of(emitter, base)->lane_stride);
}

static const char *check_text(struct emitter *emitter, const struct term *term,
                              const char *const *operands) {
    struct term_variable *variable = variable_of(emitter, term);
    if (!variable->pointer) variable->pointer = pass_for(emitter, ARGUMENT_CHECK, "check", term);
    if (!emitter->writer->uses_header) pass(emitter, ARGUMENT_HEADER, NULL, NULL, 0);
    return TEXT("check_%s(header, %s, %s, %s)", lanes_of(emitter, term) > 1 ? "indices" : "index",
                variable->pointer, operands[0], operands[1]);
}

static const char *compute_text(struct emitter *emitter, const struct term *term) {
    const struct node *node = term->node;
    if (node->primitive == GATHER) return gather_text(emitter, term);
    int lanes = lanes_of(emitter, term);
    const char *operands[3] = {0};
    for (size_t i = 0; i < node->operand_count; i++)
        operands[i] = value_in_lanes(emitter, term->operands[i], lanes);
    cld_type from = node->operands[node->operand_count - 1]->type;
    emitter->writer->has_coarse_math = emitter->allows_coarse_math && !node->is_recomputed;
    switch (node->primitive) {
    case CAST: return cast_text(emitter->writer, from, node->type, lanes, operands[0]);
    case BITCAST:
        return TEXT("as_%s(%s)", vector_type(emitter->writer, node->type, lanes), operands[0]);
    case CHECK_INDEX: return check_text(emitter, term, operands);
    default: return formula_text(emitter->writer, node->primitive, from, lanes, operands);
    }
}

// Computes, ahead of a loop, all of `term` that does not change inside it. In a short row the rest
// gets arrays, so that later loops find it in registers.
static void write_invariants(struct emitter *emitter, const struct term *term, bool *seen) {
    term = resolved(term);
    if (seen[term->index]) return;
    seen[term->index] = true;
    if (!(axes_of(emitter, term) & emitter->inner)) {
        value_of(emitter, term);
        return;
    }
    for (int i = 0; i < 3; i++)
        if (term->operands[i]) write_invariants(emitter, term->operands[i], seen);
    struct term_variable *variable = variable_of(emitter, term);
    if (!has_short_row(emitter) || variable->is_held) return;
    variable->is_held = true;
    LINE("%s %s[STEPS];", vector_type(emitter->writer, term->node->type, lanes_of(emitter, term)),
         name_for(emitter, "v", term));
}

static void prepare_loop(struct emitter *emitter, const struct term *term) {
    struct arena *arena = &emitter->writer->planner->graph->arena;
    write_invariants(emitter, term, ARENA_NEW(arena, bool, emitter->group->terms.count));
}

static bool team_shares_row(struct emitter *emitter) {
    return emitter->traversal == BY_LONG_ROW || emitter->traversal == BY_COLUMN ||
           has_short_row(emitter);
}

// Steps come in unrolled runs. One beyond the row reads its start, so that no load waits behind a
// branch.
static void open_team_loop(struct emitter *emitter) {
    const char *stride = emitter->traversal == BY_COLUMN ? "team" : "team * LANES";
    if (!has_short_row(emitter)) {
        LINE("for (index start = first; start < length; start += STEPS * %s) {", stride);
        emitter->indent++;
    }
    LINE("FOR_UNROLLED (int step = 0; step < STEPS; step++) {");
    emitter->indent++;
    LINE("index j = %s + step * %s;", has_short_row(emitter) ? "first" : "start", stride);
    LINE("index rest = j < length ? j : 0, count = LANES;");
    write_coordinates(emitter, "rest", emitter->inner);
}

// The condition under which a work-item adds to a total, or stores.
static const char *guard_text(struct emitter *emitter) {
    if (!team_shares_row(emitter)) return "";
    return emitter->loop ? "if (j < length) " : "if (first == 0) ";
}

static void open_loop(struct emitter *emitter) {
    assert(emitter->loop == 0);
    emitter->loop = ++emitter->loop_count;
    if (team_shares_row(emitter)) {
        open_team_loop(emitter);
        return;
    }
    for (int i = 0; i < emitter->group->domain.rank; i++) {
        if (!(emitter->inner & AXIS(i))) continue;
        const char *size = size_text(emitter, i);
        LINE("for (index i%d = 0; i%d < %s; i%d += %s) {", i, i, size, i,
             i == emitter->lane_axis ? "LANES" : "1");
        emitter->indent++;
        if (i == emitter->lane_axis) LINE("int count = min(%s - i%d, (index)LANES);", size, i);
    }
}

static void close_loop(struct emitter *emitter) {
    while (emitter->indent > 1) {
        emitter->indent--;
        LINE("}");
    }
    emitter->loop = 0;
}

static const char *reduce_text(struct emitter *emitter, const struct term *term) {
    struct writer *writer = emitter->writer;
    cld_type type = term->node->type;
    enum primitive combine = term->node->combine.by;
    bool across_lanes = lanes_along(emitter, emitter->inner) > 1;
    int lanes = across_lanes ? writer->lanes : lanes_of(emitter, term);
    const char *vector = vector_type(writer, type, lanes),
               *total = name_for(emitter, "total", term);
    const char *identity = pass_for(emitter, ARGUMENT_IDENTITY, "none", term);

    prepare_loop(emitter, term->operands[0]);
    LINE("%s %s = %s;", vector, total, identity);
    open_loop(emitter);
    const char *operands[] = {total, value_in_lanes(emitter, term->operands[0], lanes)};
    if (across_lanes && !team_shares_row(emitter)) {
        LINE("%s part = %s;", vector, operands[1]);
        operands[1] = "part";
        LINE("if (count < LANES) FILL_SPARE_LANES(%s, part, %s);", value_type(type), identity);
    }
    LINE("%s%s = %s;", guard_text(emitter), total,
         formula_text(writer, combine, type, lanes, operands));
    close_loop(emitter);
    if (emitter->traversal == BY_POINT) return total;

    const char *result = name_for(emitter, "row", term);
    int kept = lanes_of(emitter, term);
    LINE("COMBINE_%s(%s, %s, %s, %s);", emitter->traversal == BY_COLUMN ? "DOWN" : "ACROSS",
         vector_type(writer, type, kept), result, total,
         formula_text(writer, combine, type, kept, (const char *[]){"a", "b"}));
    return result;
}

static const char *value_of(struct emitter *emitter, const struct term *term) {
    term = resolved(term);
    struct term_variable *variable = variable_of(emitter, term);
    if (variable->name &&
        (variable->loop == 0 || variable->loop == emitter->loop || variable->is_held))
        return variable->name;
    int lanes = lanes_of(emitter, term);
    const char *text = NULL;
    switch (term->kind) {
    case TERM_SCALAR:
        variable->name = pass_for(emitter, ARGUMENT_SCALAR, "scalar", term);
        return variable->name;
    case TERM_PRODUCT: return variable->name = "sum";
    case TERM_PARTNER: return variable->name = "partner";
    case TERM_REDUCE: return variable->name = reduce_text(emitter, term);
    case TERM_LOAD: text = load_text(emitter, term); break;
    case TERM_POSITION:
        text = position_text(emitter, term);
        if (lanes > 1) text = TEXT("positions(%s, %s, count)", text, variable->lane_stride);
        break;
    default: text = compute_text(emitter, term);
    }
    variable->name = name_for(emitter, "v", term);
    variable->loop = emitter->loop;
    if (variable->is_held) {
        variable->name = TEXT("%s[step]", variable->name);
        LINE("%s = %s;", variable->name, text);
    } else {
        LINE("%s %s = %s;", vector_type(emitter->writer, term->node->type, lanes), variable->name,
             text);
    }
    return variable->name;
}

static void write_store(struct emitter *emitter) {
    const struct group *group = emitter->group;
    axis_set axes = 0;
    for (int i = 0; i < group->domain.rank; i++)
        if (group->store.strides[i]) axes |= AXIS(i);
    bool loops = axes & emitter->inner;
    if (loops) {
        prepare_loop(emitter, group->root);
        open_loop(emitter);
    }
    int lanes = lanes_along(emitter, axes);
    const char *value = value_in_lanes(emitter, group->root, lanes);
    if (emitter->traversal == BY_OPERAND) {
        LINE("return %s;", value);
        return;
    }
    const char *type = group->range ? "ranged" : type_name(group->result->stored);
    struct term_variable variable;
    bool is_held = emitter->traversal == BY_PROLOGUE;
    // A step beyond the row stores its start again. Its loads would sink behind a guard.
    const char *guard = loops ? "" : guard_text(emitter);
    pass_strides(emitter, &variable,
                 is_held ? "held" : pass(emitter, ARGUMENT_RESULT, NULL, NULL, 0), NULL);
    if (is_held)
        LINE("%s*(local VECTOR(Held) *)(held + (%s)) = PASTE(HELD_CODEC, _encode)(LANES, %s);",
             guard_text(emitter), variable.position, value);
    else if (lanes > 1)
        LINE("%sstore_%s(out + (%s), %s, count, %s);", guard, type, variable.position,
             variable.lane_stride, value);
    else LINE("%swrite_%s(out + (%s), %s);", guard, type, variable.position, value);
    if (group->scatter && lanes > 1)
        LINE("%sscatter_vector(ARGUMENTS, %s, %s, %s);", guard_text(emitter), variable.position,
             variable.lane_stride, value);
    else if (group->scatter)
        LINE("%sscatter_element(ARGUMENTS, %s, %s);", guard_text(emitter), variable.position,
             value);
    if (loops) close_loop(emitter);
}

// Where no other work hides a work-item's waits, all its loads start together.
static void write_loads(struct emitter *emitter) {
    const struct group *group = emitter->group;
    for (size_t i = 0; i < group->terms.count; i++)
        if (group->terms.items[i]->kind == TERM_LOAD) prepare_loop(emitter, group->terms.items[i]);
    open_loop(emitter);
    for (size_t i = 0; i < group->terms.count; i++)
        if (group->terms.items[i]->kind == TERM_LOAD) value_of(emitter, group->terms.items[i]);
    close_loop(emitter);
}

static void write_epilogue_opening(struct emitter *emitter) {
    const struct group *group = emitter->group;
    const char *type =
        vector_type(emitter->writer, group->product->type, lanes_along(emitter, ~(axis_set)0));
    LINE("INLINE void compute(PARAMETERS, index batch, index row, index column, int count, "
         "%s sum%s) {",
         type, group->pairing ? TEXT(", %s partner", type) : "");
    emitter->indent++;
    if (group->pairing == HALVED) LINE("column = (column + (column & %d)) >> 1;", PAIR - 1);
    write_coordinates(emitter, "batch", axes_with_role(group, ROLE_OUTER));
    write_coordinates(emitter, "row", axes_with_role(group, ROLE_ROW));
    write_coordinates(emitter, "column", axes_with_role(group, ROLE_COLUMN));
}

static void write_opening(struct emitter *emitter) {
    const struct group *group = emitter->group;
    axis_set outer = axes_with_role(group, ROLE_OUTER);
    int last = last_with_role(group, ROLE_OUTER);
    switch (emitter->traversal) {
    case BY_POINT:
    case BY_COLUMN:
    case BY_OPERAND:
        if (emitter->traversal == BY_OPERAND)
            LINE("INLINE %s prologue(PARAMETERS, index row, index column, int count) {",
                 vector_type(emitter->writer, group->result->type, emitter->writer->lanes));
        else
            LINE("INLINE void compute(PARAMETERS, index row, index column, int count%s) {",
                 team_shares_row(emitter) ? ", index first, local ulong *scratch" : "");
        emitter->indent++;
        if (last < 0) return;
        write_coordinates(emitter, "row", outer & ~AXIS(last));
        write_coordinates(emitter, "column", AXIS(last));
        return;
    case BY_ROW:
    case BY_LONG_ROW:
    case BY_SHORT_ROW:
    case BY_EAGER_ROW:
        LINE("INLINE void compute(PARAMETERS, index row, %slocal ulong *scratch) {",
             team_shares_row(emitter) ? "index first, " : "");
        emitter->indent++;
        write_coordinates(emitter, "row", outer);
        return;
    case BY_PROLOGUE:
        LINE("INLINE void prologue(PARAMETERS, index row, index first, index team, index length, "
             "local ulong *scratch, local Held *held) {");
        emitter->indent++;
        write_coordinates(emitter, "row", outer);
        return;
    case BY_PRODUCT: write_epilogue_opening(emitter);
    }
}

static struct written_expression emit(struct writer *writer, enum traversal traversal,
                                      int lane_axis) {
    const struct group *group = writer->group;
    struct emitter emitter = {.writer = writer,
                              .group = group,
                              .traversal = traversal,
                              .lane_axis = writer->lanes > 1 ? lane_axis : -1,
                              .numbered = first_number(traversal),
                              .inner = axes_with_role(group, ROLE_INNER),
                              .variables = ARENA_NEW(&writer->planner->graph->arena,
                                                     struct term_variable, group->terms.count)};
    size_t start = writer->body.length;
    emitter.allows_coarse_math = allows_coarse_math(writer);
    if (emitter.allows_coarse_math)
        TEXT_ADD_ALL(&writer->body, "#include \"gpu/coarse_math.cl\"\n");
    write_opening(&emitter);
    if (traversal == BY_EAGER_ROW || traversal == BY_PROLOGUE) write_loads(&emitter);
    write_store(&emitter);
    TEXT_ADD_ALL(&writer->body, "}\n");
    return (struct written_expression){writer->body.characters + start, writer->body.length - start,
                                       emitter.arguments, writer->uses_math};
}

static void repeat(struct writer *writer, const struct written_expression *expression) {
    text_add_bytes(&writer->body, expression->text, expression->length);
    writer->uses_math |= expression->uses_math;
    for (size_t i = 0; i < expression->arguments.count; i++)
        pass_expression_argument(writer, &expression->arguments.items[i]);
}

// A program's first plans write every text, which checks that a form leaves out nothing.
static void emit_or_repeat(struct writer *writer, enum traversal traversal, int lane_axis) {
    const struct compile_options *options = writer->planner->options;
    struct expression_form form = expression_form_of(writer, traversal, lane_axis);
    const struct written_expression *known =
        options->expressions ? expression_cache_find(options->expressions, &form) : NULL;
    if (known && options->is_further_size) {
        repeat(writer, known);
        return;
    }
    size_t earlier = argument_count(writer);
    struct written_expression written = emit(writer, traversal, lane_axis);
    if (known)
        assert(known->length == written.length &&
               !memcmp(known->text, written.text, written.length));
    else if (options->expressions && argument_count(writer) == earlier + written.arguments.count)
        expression_cache_add(options->expressions, &form, &written);
}

void write_expression(struct writer *writer, enum traversal traversal, int lane_axis) {
    emit_or_repeat(writer, traversal, lane_axis);
    count_expression_flops(&writer->launch, writer->group, lane_axis);
}
