#include "daemon/compiler/interpreter/interpreter.h"

#include "daemon/compiler/codegen/loop_layout.h"
#include "daemon/compiler/interpreter/bytecode.h"
#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/template.h"

// Rough times, in nanoseconds of one compute unit, for a CPU's vector or a GPU's work-item.
struct speeds {
    double instruction, multiplication;
    double overlap;  // The number of work-items that a compute unit runs at a time.
    double flop;     // A flop, as the worker's estimates count it.
    double compiler; // The time that a kernel takes to compile.
};

static const struct speeds *speeds_of(const struct target *target) {
    static const struct speeds on_cpu = {8, 2, 1, 0.02, 4e8}, on_gpu = {0.6, 0.1, 200, 0.003, 2e8};
    return is_cpu(target) ? &on_cpu : &on_gpu;
}

// A CPU's work-item hides the cost of its start, and no work-item outlasts a slice by far.
#define USUAL_ITEM_NS 2e4
#define LONGEST_ITEM_NS 2e7

// A group's work, as the interpreter would do it.
struct interpretation {
    struct bytecode bytecode;
    int lanes;       // The points that a whole vector holds.
    int64_t vectors; // The number of times that the bytecode runs.
    double each_ns;
    struct interpretation *prologue; // The group's prologue gets a launch of its own.
};

static int interpreter_lanes(const struct target *target) {
    return is_cpu(target) ? lanes_for(target, CLD_F32) : 1;
}

static bool can_interpret_product(const struct node *product) {
    if (product->operands[1]->primitive == PACK_BLOCKS) return false;
    bool can = product->matmul.kernel->right_operand && !is_filter_gradient(product) &&
               !product->matmul.has_pages;
    for (size_t i = 0; can && i < product->operand_count; i++)
        can = is_interpreted_type(memory_of(product->operands[i], &(struct layout){0})->stored);
    return can;
}

static double product_ns(const struct node *product, const struct target *target) {
    const struct speeds *speeds = speeds_of(target);
    double each = speeds->multiplication;
    if (product->operands[0]->type != CLD_F32 || product->operands[1]->type != CLD_F32) each *= 4;
    if (product->matmul.window && size_of(product->operands[0], COLUMN_AXIS) < 8) each *= 2;
    if (product->primitive == ATTENTION) {
        int64_t features = size_of(product->operands[QUERIES], COLUMN_AXIS);
        int64_t runs = CEIL_DIV(features, interpreter_lanes(target));
        each = each * (double)(1 + runs) + 3 * speeds->instruction;
    }
    return each * (double)product->matmul.depth;
}

static bool interpretation_init(struct interpretation *work, struct planner *planner,
                                const struct group *group) {
    const struct speeds *speeds = speeds_of(planner->target);
    if (!group->root || group->scatter ||
        (group->product && !can_interpret_product(group->product)) ||
        !bytecode_init(&work->bytecode, planner->graph, group))
        return false;
    int64_t columns = work->bytecode.instructions.items->strides[work->bytecode.outer_rank - 1];
    int64_t points = shape_count(&group->domain) / group_count(group, ROLE_INNER);
    work->lanes = interpreter_lanes(planner->target);
    work->each_ns = work->bytecode.steps * speeds->instruction;
    if (group->product) {
        // A vector of sums must lie in one row, and in one panel of the right operand.
        int64_t all = group_count(group, ROLE_COLUMN);
        if (all == 1 || (columns != all && columns % work->lanes)) work->lanes = 1;
        work->each_ns += product_ns(group->product, planner->target);
    }
    work->vectors = points / columns * CEIL_DIV(columns, work->lanes);
    if (group->prologue) {
        work->prologue = ARENA_NEW(&planner->graph->arena, struct interpretation, 1);
        if (!interpretation_init(work->prologue, planner, group->prologue)) return false;
    }
    return work->each_ns * speeds->overlap <= LONGEST_ITEM_NS;
}

// Arguments. Every launch has the same ones, so those that it does not use get a filler.

static void pass_bytecode(struct writer *writer, const struct bytecode *bytecode) {
    struct plan *plan = writer->planner->plan;
    size_t first_check = plan->checks.count + 1;
    for (size_t i = 0; i < bytecode->checks.count; i++) {
        const char *label = bytecode->checks.items[i];
        LIST_ADD(&plan->arena, plan->checks, arena_format(&plan->arena, "%s", label ? label : ""));
    }
    pass_index(writer, "first_check", (int64_t)first_check);
    pass_index(writer, "outer_rank", bytecode->outer_rank);
    pass_index(writer, "rank", bytecode->rank);
    pass_table(writer, "code", bytecode->instructions.items,
               bytecode->instructions.count * sizeof(struct instruction));
    if (bytecode->checks.count) pass_header(writer);
    else pass_filler(writer, "struct job_header", sizeof(struct job_header), "header");

    struct text inputs = {0};
    for (size_t i = 0; i < INTERPRETED_INPUTS; i++) {
        pass_bytes(writer, "const uchar", format(writer, "in%zu", i),
                   i < bytecode->inputs.count ? bytecode->inputs.items[i] : NULL, 0);
        text_add(&inputs, " X(%zu)", i);
    }
    define(writer, "INPUTS(X)", text_string(&inputs));
    text_deinit(&inputs);
}

// Passes NAME, NAME_type and the strides NAME_0 to NAME_4. `operand` may be NULL.
static void pass_any_operand(struct writer *writer, const char *name, struct node *operand,
                             bool is_transposed) {
    struct layout layout = {0};
    const struct node *memory = operand ? memory_of(operand, &layout) : NULL;
    pass_bytes(writer, "const uchar", name, memory, layout.offset);
    pass_index(writer, format(writer, "%s_type", name), memory ? memory->stored : 0);
    for (int i = 0; i < PRODUCT_RANK; i++) {
        int axis = is_transposed && i >= ROW_AXIS ? ROW_AXIS + COLUMN_AXIS - i : i;
        // The parts of a product's depth are batches that all read the one matrix.
        pass_index(writer, format(writer, "%s_%d", name, i),
                   layout.shape.dims[axis] > 1 ? layout.strides[axis] : 0);
    }
}

// These are all 0 unless the product is a convolution.
static void pass_geometry(struct writer *writer, const struct node *product) {
    const struct sliding_window *given = product ? product->matmul.window : NULL;
    const struct sliding_window window = given ? *given : (struct sliding_window){0};
    const struct shape image = given ? product->operands[0]->shape : SCALAR;
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {{"height", image.dims[2]},           {"width", image.dims[3]},
                   {"channels", image.dims[4]},         {"window_width", window.kernel[1]},
                   {"top", window.before[0]},           {"left", window.before[1]},
                   {"stride_y", window.strides[0]},     {"stride_x", window.strides[1]},
                   {"dilation_y", window.dilations[0]}, {"dilation_x", window.dilations[1]},
                   {"out_height", window.positions[0]}, {"out_width", window.positions[1]},
                   {"depthwise", window.depthwise},     {"filler", window.filler}};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        pass_scalar(writer, numbers[i].name, CLD_I32, (union scalar){.whole = numbers[i].value});
}

static void pass_panels(struct writer *writer, const struct node *product,
                        enum right_operand right) {
    int64_t panel = 0, word = 0;
    if (right == RIGHT_IN_PANELS)
        panel = memory_of(product->operands[1], &(struct layout){0})->panel;
    if (right == RIGHT_IN_WORDS) {
        panel = size_of(product->operands[1], COLUMN_AXIS) / MAX(product->matmul.depth, 1);
        word = sizeof(int32_t) / type_size(product->operands[0]->type);
    }
    pass_index(writer, "panel", panel);
    pass_index(writer, "word_bytes", word);
}

static void pass_range(struct writer *writer, const struct node *range) {
    pass_bytes(writer, "uchar", "widened", range, 0);
    bool has_rows = range && range->shape.dims[0] > 1;
    pass_index(writer, "widened_length", has_rows ? range->operands[1]->shape.dims[1] : 0);
}

static void pass_product(struct writer *writer, const struct node *product) {
    const struct node none = {0}, *node = product ? product : &none;
    bool attends = product && product->primitive == ATTENTION;
    enum right_operand right = product ? product->matmul.kernel->right_operand : RIGHT_UNKNOWN;
    const struct attention attention = attends ? attention_of(node) : (struct attention){0};
    pass_any_operand(writer, "a", product ? product->operands[0] : NULL, false);
    pass_any_operand(writer, "b", product ? product->operands[1] : NULL, right == RIGHT_TRANSPOSED);
    pass_any_operand(writer, "keys", attention.keys, false);
    pass_any_operand(writer, "bias", attention.bias, false);
    pass_any_operand(writer, "ranges", attention.ranges, false);
    pass_batch_sizes(writer, node);
    int64_t whole = node->matmul.whole_depth;
    pass_index(writer, "depth", whole ? whole : node->matmul.depth);
    pass_index(writer, "span", whole ? node->matmul.depth : 0);
    pass_panels(writer, node, right);
    pass_index(writer, "in_triples", right == RIGHT_IN_TRIPLES);
    pass_index(writer, "features", attends ? size_of(node->operands[QUERIES], COLUMN_AXIS) : 0);
    pass_index(writer, "zeroes_nans", node->matmul.zeroes_nans);
    pass_index(writer, "zeroes_empty_rows", node->matmul.zeroes_empty_rows);
    pass_geometry(writer, product);
    pass_scalar(writer, "scale", CLD_F32, (union scalar){node->matmul.scale});
    pass_scalar(writer, "highest_mask", CLD_F32, (union scalar){highest_mask(attention)});
    pass_weight_factor(writer, node);
}

static void write_launch(struct planner *planner, const struct group *group,
                         const struct interpretation *work) {
    const struct target *target = planner->target;
    // The writer would give the kernel of a group with a range a text of its own.
    struct group plain = *group;
    plain.range = NULL;
    struct writer writer;
    writer_init(&writer, planner, &plain, "interpreter");
    writer.lanes = interpreter_lanes(target);
    writer.wide = true;
    define_instruction_set(&writer);
    pass_bytecode(&writer, &work->bytecode);
    writer.launch.writes = pass_bytes(&writer, "uchar", "out", group->result, 0);
    int64_t each = is_cpu(target) ? 1 + (int64_t)(USUAL_ITEM_NS / work->each_ns) : 1;
    pass_index(&writer, "lanes", work->lanes);
    pass_index(&writer, "vectors", work->vectors);
    pass_index(&writer, "vectors_each", each);
    pass_product(&writer, group->product);
    pass_range(&writer, group->range);
    // Some GPUs allow only small work-groups to a kernel that needs many registers.
    writer.launch.group_size = is_cpu(target) ? 1 : MIN(64, target->max_group_size);
    writer.launch.groups = CEIL_DIV(CEIL_DIV(work->vectors, each), writer.launch.group_size);
    double flops = (double)work->vectors * work->each_ns / speeds_of(target)->flop;
    writer.launch.flops = writer.launch.slow_flops = flops / 2;
    writer_finish(&writer, "common/interpreter.cl");
}

// What becomes of one of the plan's kernels.
struct verdict {
    const char *source;
    bool is_compiled, stays;
    double interpreted_ns;
};

static struct launch *launch_of(const struct group_launch *launch) {
    return &launch->list->items[launch->index];
}

static size_t count_replaced(const struct verdict *verdicts) {
    size_t count = 0;
    for (; verdicts->source; verdicts++) count += !verdicts->stays;
    return count;
}

// Leaves to the compiler the kernels that it would build sooner than the interpreter would run
// them. The interpreter has all compute units, but on a CPU a first plan's many kernels build side
// by side. NVIDIA's driver builds one at a time.
static void keep_slow_kernels(struct verdict *verdicts, const struct compile_options *options) {
    enum { MOST_BUILDS = 8 };
    int units = options->target->compute_units;
    int builds = options->is_first_plan && is_cpu(options->target) ? MIN(units, MOST_BUILDS) : 1;
    double compiler_ns = speeds_of(options->target)->compiler * units / builds;
    for (; verdicts->source; verdicts++) verdicts->stays |= verdicts->interpreted_ns > compiler_ns;
}

// A constant that the interpreter has made is made again for the final plan, so for a while the
// device holds both.
static bool makes_large_constants(const struct plan *plan) {
    enum { LARGE_BYTES = 256 << 20 };
    size_t bytes = 0;
    for (size_t i = 0; i < plan->setup.count; i++)
        bytes += plan->buffers.items[plan->setup.items[i].writes].size;
    return bytes > LARGE_BYTES;
}

// A node is packed before any product reads it.
static void note_awaited_kernels(struct planner *planner, const struct group_launch *launches,
                                 struct verdict *const *by_launch, size_t count) {
    struct plan *plan = planner->plan;
    bool *is_awaited = ARENA_NEW(&planner->graph->arena, bool, planner->graph->node_count);
    for (size_t i = 0; i < count; i++) {
        const struct group *group = launches[i].group;
        bool awaits = by_launch[i] && by_launch[i]->stays && !by_launch[i]->is_compiled;
        plan->awaits_compiler |= awaits;
        is_awaited[group->result->id] = awaits && group->result->primitive == PACK;
        const struct node *product = plan->awaits_compiler ? group->product : NULL;
        for (size_t j = 0; product && j < product->operand_count; j++)
            if (is_awaited[memory_of(product->operands[j], &(struct layout){0})->id])
                plan->awaits_packing |= launch_of(&launches[i])->use;
    }
}

// Puts the last launch of a job before the one at `index`, and in the same loops.
static void move_last_launch(struct plan *plan, size_t index) {
    struct launch *items = plan->launches.items, last = items[plan->launches.count - 1];
    for (size_t n = plan->launches.count - 1; n > index; n--) items[n] = items[n - 1];
    items[index] = last;
    for (size_t i = 0; i < plan->loops.count; i++) {
        plan->loops.items[i]->first += plan->loops.items[i]->first > index;
        plan->loops.items[i]->end += plan->loops.items[i]->end > index;
    }
}

void interpret_missing_kernels(struct planner *planner, const struct group_launch *launches,
                               size_t count, const struct compile_options *options) {
    struct arena *arena = &planner->graph->arena;
    struct verdict *verdicts = ARENA_NEW(arena, struct verdict, count + 1);
    struct verdict **by_launch = ARENA_NEW(arena, struct verdict *, count);
    struct interpretation *works = ARENA_NEW(arena, struct interpretation, count);
    bool keeps_setup = options->is_first_plan && makes_large_constants(planner->plan);
    for (size_t i = 0; i < count; i++) {
        const char *source = launch_of(&launches[i])->source;
        if (!source) continue;
        struct verdict *verdict = verdicts;
        while (verdict->source && verdict->source != source) verdict++;
        if (!verdict->source) {
            bool is_compiled = options->is_compiled(options->device, launch_of(&launches[i]));
            *verdict = (struct verdict){source, is_compiled, .stays = is_compiled};
        }
        by_launch[i] = verdict;
        verdict->stays |= keeps_setup && launches[i].list == &planner->plan->setup;
        verdict->stays =
            verdict->stays || !interpretation_init(&works[i], planner, launches[i].group);
        verdict->interpreted_ns +=
            group_repeats(planner, launches[i].group) * (double)works[i].vectors * works[i].each_ns;
    }
    keep_slow_kernels(verdicts, options);
    note_awaited_kernels(planner, launches, by_launch, count);
    if (count_replaced(verdicts) < options->fewest_interpreted) return;
    // Going backwards keeps the places of the earlier launches.
    for (size_t i = count; i--;) {
        if (!by_launch[i] || by_launch[i]->stays) continue;
        launch_list *list = launches[i].list;
        write_launch(planner, launches[i].group, &works[i]);
        *launch_of(&launches[i]) = list->items[--list->count];
        if (works[i].prologue) {
            write_launch(planner, launches[i].group->prologue, works[i].prologue);
            move_last_launch(planner->plan, launches[i].index);
        }
        planner->plan->is_provisional = true;
    }
}

void interpreter_source(struct text *text, const struct target *target) {
    struct graph graph = {.node_count = 1};
    struct node result = {&graph, INPUT, CLD_F32, CLD_F32};
    struct plan plan = {0};
    struct planner planner;
    const struct compile_options options = {target};
    planner_init(&planner, &plan, &graph, &(node_list){0}, &options);
    struct interpretation work = {{{&(struct instruction){0}, 1}}, .each_ns = 1};
    write_launch(&planner, &(struct group){&result}, &work);
    planner_finish(&planner);
    TEXT_ADD_ALL(text, plan.launches.items->source);
    plan_deinit(&plan);
    graph_deinit(&graph);
}

static bool is_never_compiled(void *device, const struct launch *launch) {
    (void)device, (void)launch;
    return false;
}

void interpret_everything(struct compile_options *options) {
    options->is_compiled = is_never_compiled;
}
