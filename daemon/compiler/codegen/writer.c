#include "daemon/compiler/codegen/writer.h"

#include "daemon/base/settings.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

// From this size on, indices take 64 bits. It leaves a 32-bit index room to overshoot by a tile.
#define NARROW_LIMIT (INT64_C(1) << 30)

// OpenCL C's names for each type in memory and in registers, and the prelude's codec between them.
static const struct {
    const char *stored, *value, *codec;
} types[] = {
    [CLD_BOOL] = {"uchar", "uchar", "truth"},
    [CLD_U8] = {"uchar", "uchar", "plain"},
    [CLD_I8] = {"char", "char", "plain"},
    [CLD_U16] = {"ushort", "ushort", "plain"},
    [CLD_I16] = {"short", "short", "plain"},
    [CLD_U32] = {"uint", "uint", "plain"},
    [CLD_I32] = {"int", "int", "plain"},
    [CLD_U64] = {"ulong", "ulong", "plain"},
    [CLD_I64] = {"long", "long", "plain"},
    [CLD_BF16] = {"ushort", "float", "bf16"},
    [CLD_F16] = {"ushort", "float", "f16"},
    [CLD_F32] = {"float", "float", "plain"},
    [CLD_F64] = {"double", "double", "plain"},
    [CLD_F8E4M3FN... CLD_F6E3M2] = {"uchar", "uchar", "plain"},
};

const char *value_type(cld_type type) { return types[type].value; }

int lanes_for(const struct target *target, cld_type type) {
    int lanes = target->vector_bytes / (int)type_size(type_widened(type));
    return is_cpu(target) ? MIN(lanes, 16) : 4;
}

static struct arena *launch_arena(const struct writer *writer) {
    struct plan *plan = writer->planner->plan;
    return writer->group->result->constant ? &plan->setup_arena : &plan->arena;
}

// Hands the memory of the texts from one writer to the next, by way of the planner.
static void move_texts(struct writer *writer, bool is_finished) {
    struct text *own[] = {&writer->macros, &writer->buffers, &writer->numbers, &writer->body,
                          &writer->arguments};
    for (size_t i = 0; i < LENGTH(own); i++) {
        struct text *spare = &writer->planner->spare_texts[i];
        struct text *from = is_finished ? own[i] : spare, *to = is_finished ? spare : own[i];
        if (to->characters) text_deinit(to);
        *to = (struct text){from->characters, 0, from->capacity};
        *from = (struct text){0};
    }
}

void writer_init(struct writer *writer, struct planner *planner, const struct group *group,
                 const char *kind) {
    const char *label = (group->product ? group->product : group->result)->label;
    if (!label) label = "";
    *writer = (struct writer){planner, group, .lanes = 1};
    writer->launch.kind = kind;
    writer->launch.rounds = 1;
    writer->launch.label = arena_duplicate(launch_arena(writer), label, strlen(label) + 1);
    move_texts(writer, false);
}

static char *write_number(char *end, int64_t number) {
    char digits[20], *first = digits + sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *end++ = '-';
    while (first < digits + sizeof digits) *end++ = *first++;
    return end;
}

// A plan formats tens of thousands of short texts, on which vsnprintf would spend most of its time.
const char *format(struct writer *writer, const char *pattern, ...) {
    enum { LONGEST = 1024, NUMBER = 21 };
    char text[LONGEST + NUMBER], *end = text;
    va_list arguments;
    va_start(arguments, pattern);
    for (; *pattern && end < text + LONGEST; pattern++) {
        if (*pattern != '%' || *++pattern == '%') {
            *end++ = *pattern;
        } else if (*pattern == 's') {
            const char *string = va_arg(arguments, const char *);
            while (*string && end < text + LONGEST) *end++ = *string++;
        } else if (*pattern == 'c') {
            *end++ = (char)va_arg(arguments, int);
        } else if (*pattern == 'd') {
            end = write_number(end, va_arg(arguments, int));
        } else {
            pattern++;
            assert(pattern[-1] == 'z' && *pattern == 'u');
            end = write_number(end, (int64_t)va_arg(arguments, size_t));
        }
    }
    va_end(arguments);
    assert(end < text + LONGEST);
    *end++ = 0;
    return arena_duplicate(&writer->planner->graph->arena, text, end - text);
}

void define(struct writer *writer, const char *name, const char *value) {
    TEXT_ADD_ALL(&writer->macros, "#define ", name, " ", value, "\n");
}

void define_number(struct writer *writer, const char *name, int64_t value) {
    char text[22];
    *write_number(text, value) = 0;
    define(writer, name, text);
}

static void declare(struct writer *writer, const char *type, const char *name) {
    TEXT_ADD_ALL(&writer->numbers, " X(", type, ", ", name, ")");
}

static void add_argument(struct writer *writer, struct argument argument) {
    text_add_bytes(&writer->arguments, &argument, sizeof argument);
}

const char *pass_index(struct writer *writer, const char *name, int64_t value) {
    writer->wide |= value >= NARROW_LIMIT || value <= -NARROW_LIMIT;
    declare(writer, "index", name);
    add_argument(writer, (struct argument){NOT_A_BUFFER, .value = value});
    return name;
}

const char *pass_scalar(struct writer *writer, const char *name, cld_type type,
                        union scalar value) {
    type = type_widened(type);
    struct argument argument = {NOT_A_BUFFER, (uint32_t)type_size(type)};
    scalar_write(type, value, &argument.value, 0);
    declare(writer, value_type(type), name);
    add_argument(writer, argument);
    return name;
}

static void pass_memory(struct writer *writer, const char *qualifier, const char *type,
                        const char *name, struct argument argument) {
    TEXT_ADD_ALL(&writer->buffers, " X(", qualifier, type, ", ", name, ")");
    TEXT_ADD_ALL(&writer->numbers, " X(ulong, ", name, "_start)");
    add_argument(writer, argument);
}

static int32_t pass_node(struct writer *writer, const char *qualifier, const char *name,
                         const struct node *node, int64_t start) {
    int32_t buffer = planner_buffer(writer->planner, node);
    size_t size = type_size(node->stored);
    writer->wide |= count_of(node) >= NARROW_LIMIT;
    writer->accessed |= 1U << node->stored;
    int64_t touched = count_of(node);
    if (!writer->group->product) touched = MIN(touched, shape_count(&writer->group->domain));
    writer->launch.bytes += (double)touched * (double)size;
    pass_memory(writer, qualifier, types[node->stored].stored, name,
                (struct argument){buffer, (uint32_t)size, start});
    return buffer;
}

const char *pass_buffer(struct writer *writer, const char *name, const struct node *node,
                        int64_t start) {
    pass_node(writer, "const ", name, node, start);
    return name;
}

const char *pass_result(struct writer *writer, int64_t start) {
    writer->launch.writes = pass_node(writer, "", "out", writer->group->result, start);
    define(writer, "TYPE_out", type_name(writer->group->result->stored));
    return "out";
}

void pass_target(struct writer *writer, const char *name, const struct node *node) {
    pass_node(writer, "", name, node, 0);
    define(writer, format(writer, "TYPE_%s", name), type_name(node->stored));
}

// Returns 1 + the buffer's index.
static int32_t add_buffer(struct planner *planner, struct buffer buffer) {
    LIST_ADD(&planner->graph->arena, planner->plan->buffers, buffer);
    return (int32_t)planner->plan->buffers.count;
}

const char *pass_header(struct writer *writer) {
    struct planner *planner = writer->planner;
    if (!planner->header)
        planner->header =
            add_buffer(planner, (struct buffer){BUFFER_HEADER, sizeof(struct job_header)});
    if (!writer->uses_header)
        pass_memory(writer, "", "struct job_header", "header",
                    (struct argument){planner->header - 1, sizeof(struct job_header)});
    writer->uses_header = true;
    return "header";
}

const char *pass_scratch(struct writer *writer, const char *name, size_t count) {
    int32_t buffer =
        add_buffer(writer->planner, (struct buffer){BUFFER_SCRATCH, count * sizeof(float)});
    pass_memory(writer, "", "float", name, (struct argument){buffer - 1, sizeof(float)});
    return name;
}

const char *pass_counters(struct writer *writer) {
    static const char name[] = "counters";
    struct planner *planner = writer->planner;
    if (!planner->counters) {
        size_t size = planner->target->compute_units * sizeof(uint32_t);

        struct buffer zeros = {BUFFER_CONSTANT, (SIDE_STREAM + 1) * size,
                               .bytes =
                                   arena_allocate(&planner->plan->arena, SIDE_STREAM + 1, size),
                               .key = digest_of(name, sizeof name), .stream_stride = size};
        planner->counters = add_buffer(planner, zeros);
    }
    pass_memory(writer, "", "uint", name,
                (struct argument){planner->counters - 1, sizeof(uint32_t)});
    return name;
}

void pass_table(struct writer *writer, const char *name, const void *bytes, size_t size) {
    struct planner *planner = writer->planner;
    if (!planner->table) planner->table = add_buffer(planner, (struct buffer){BUFFER_CONSTANT});
    pass_memory(writer, "const ", "uchar", name,
                (struct argument){planner->table - 1, 1, (int64_t)planner->table_bytes.length});
    text_add_bytes(&planner->table_bytes, bytes, size);
}

void pass_filler(struct writer *writer, const char *type, uint32_t size, const char *name) {
    pass_memory(writer, "", type, name, (struct argument){writer->planner->table - 1, size});
}

int32_t pass_bytes(struct writer *writer, const char *type, const char *name,
                   const struct node *node, int64_t start) {
    if (!node) {
        pass_filler(writer, type, 1, name);
        return writer->planner->table - 1;
    }
    int32_t buffer = planner_buffer(writer->planner, node);
    pass_memory(writer, "", type, name,
                (struct argument){buffer, 1, start * (int64_t)type_size(node->stored)});
    return buffer;
}

struct layout pass_operand(struct writer *writer, const char *name, struct node *operand) {
    struct layout layout;
    const struct node *memory = memory_of(operand, &layout);
    pass_buffer(writer, name, memory, layout.offset);
    TEXT_ADD_ALL(&writer->macros, "#define TYPE_", name, " ", type_name(memory->stored), "\n");
    for (int i = 0; i < layout.shape.rank; i++)
        pass_index(writer, format(writer, "%s_%d", name, i), layout.strides[i]);
    return layout;
}

void pass_batch_sizes(struct writer *writer, const struct node *node) {
    pass_index(writer, "batches_1", node->shape.dims[1]);
    pass_index(writer, "batches_2", node->shape.dims[2]);
}

void launch_tiles(struct writer *writer, struct product_sizes sizes, int height, int width,
                  size_t group_size) {
    writer->launch.groups = tiles_in(sizes, height, width);
    writer->launch.group_size = group_size;
}

void launch_items(struct writer *writer, int64_t count) {
    const struct target *target = writer->planner->target;
    writer->wide |= count >= NARROW_LIMIT;
    writer->launch.group_size = is_cpu(target) ? 1 : MIN(256, target->max_group_size);
    writer->launch.groups = CEIL_DIV(count, writer->launch.group_size);
}

static void include(struct text *text, const char *file) {
    TEXT_ADD_ALL(text, "#include \"", file, "\"\n");
}

static const char *assemble(struct writer *writer, const char *file) {
    const struct target *target = writer->planner->target;
    bool shuffles = has_features(target, FEATURE_SUBGROUP_SHUFFLE);
    struct text *text = &writer->macros;
    define(writer, "ON_CPU", is_cpu(target) ? "1" : "0");
    define(writer, "SHUFFLES", shuffles ? "1" : "0");
    define_number(writer, "LANES", writer->lanes);
    define(writer, "index", writer->wide ? "long" : "int");
    define(writer, "BUFFERS(X)", text_string(&writer->buffers));
    define(writer, "NUMBERS(X)", text_string(&writer->numbers));
    if (is_cpu(target)) include(text, "cpu/declarations.cl");
    include(text, "common/prelude.cl");
    if (shuffles) include(text, "nvidia/shuffle.cl");
    if (has_features(target, FEATURE_SUBGROUPS)) include(text, "gpu/subgroups.cl");
    include(text, is_cpu(target) ? "cpu/cpu_prelude.cl" : "gpu/gpu_prelude.cl");
    if (writer->group->range) include(text, "common/ranges.cl");
    if (writer->uses_math) include(text, "common/math.cl");
    for (cld_type type = 0; type < (cld_type)LENGTH(types); type++)
        if (writer->accessed & 1U << type)
            TEXT_ADD_ALL(text, "DEFINE_ACCESS(", type_name(type), ", ", types[type].stored, ", ",
                         types[type].value, ", ", types[type].codec, ")\n");
    TEXT_ADD_ALL(text, text_string(&writer->body));
    include(text, file);
    return arena_duplicate(&writer->planner->plan->arena, text->characters, text->length + 1);
}

static bool has_same_parts(const struct kernel_text *a, const struct kernel_text *b) {
    bool same = a->flags == b->flags && !memcmp(a->lengths, b->lengths, sizeof a->lengths) &&
                !strcmp(a->file, b->file);
    for (size_t i = 0; same && i < LENGTH(a->parts); i++)
        same = !memcmp(a->parts[i], b->parts[i], a->lengths[i]);
    return same;
}

// Most launches have the source of an earlier one, which is found without assembling it.
static const char *shared_source(struct writer *writer, const char *file) {
    struct planner *planner = writer->planner;
    const struct text *parts[] = {&writer->macros, &writer->buffers, &writer->numbers,
                                  &writer->body};
    struct kernel_text text = {.file = file,
                               .flags = (uint64_t)writer->accessed << 32 | writer->lanes << 2 |
                                        writer->wide << 1 | writer->uses_math};
    for (size_t i = 0; i < LENGTH(parts); i++) {
        text.parts[i] = text_string(parts[i]);
        text.lengths[i] = parts[i]->length;
    }
    for (size_t i = 0; i < planner->texts.count; i++)
        if (has_same_parts(&planner->texts.items[i], &text)) return planner->texts.items[i].source;
    for (size_t i = 0; i < LENGTH(parts); i++)
        text.parts[i] = arena_duplicate(&planner->graph->arena, text.parts[i], text.lengths[i]);
    text.source = assemble(writer, file);
    LIST_ADD(&planner->graph->arena, planner->texts, text);
    return text.source;
}

// For common/ranges.cl.
static void pass_range(struct writer *writer, const struct node *range) {
    bool is_result = range == writer->group->result, has_rows = range->shape.dims[0] > 1;
    writer->wide |= count_of(range->operands[1]) >= NARROW_LIMIT;
    define_number(writer, "RANGE_ALONE", is_result);
    define_number(writer, "RANGE_BY_ROW", has_rows);
    if (!is_result) pass_node(writer, "", "widened", range, 0);
    if (has_rows) pass_index(writer, "widened_length", range->operands[1]->shape.dims[1]);
}

void writer_finish(struct writer *writer, const char *file) {
    if (writer->group->range) pass_range(writer, writer->group->range);
    struct plan *plan = writer->planner->plan;
    struct argument *arguments = arena_duplicate(launch_arena(writer), writer->arguments.characters,
                                                 writer->arguments.length);
    writer->launch.arguments.items = arguments;
    writer->launch.arguments.count = argument_count(writer);
    for (size_t i = 0; i < writer->launch.arguments.count; i++)
        if (!arguments[i].size) arguments[i].size = writer->wide ? 8 : 4;
    if (file) writer->launch.source = shared_source(writer, file);
    launch_list *list = writer->group->result->constant ? &plan->setup : &plan->launches;
    LIST_ADD(&writer->planner->graph->arena, *list, writer->launch);
    move_texts(writer, true);
}
