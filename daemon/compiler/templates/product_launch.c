// The part of a product's launch that is the same for all templates. Their kernels can rely on:
//
//   compute             the epilogue: see BY_PRODUCT in codegen/expression.h
//   Sum                 the type of the sums
//   COMPUTES_VECTORS    whether the epilogue takes LANES sums at once
//   a, b                the first two operands, as pass_operand passes them
//   rows, columns, depth, and the batches for common/batches.cl
//   IN_PARTS, span      whether each batch sums only the next `span` of the depth
//   WINDOWS             whether it is a convolution, with the numbers for common/windows.cl
//   FILLER              in an int8 product only: what a tap in the padding reads
#include "daemon/compiler/codegen/expression.h"
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/codegen/vectorization.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/tiling.h"

static void pass_depth(struct writer *writer, const struct node *product) {
    int64_t depth = product->matmul.depth, whole = product->matmul.whole_depth;
    define_number(writer, "IN_PARTS", whole != 0);
    if (whole) pass_index(writer, "span", depth);
    pass_index(writer, "depth", whole ? whole : depth);
}

static void pass_window(struct writer *writer, const struct node *product) {
    const struct sliding_window *window = product->matmul.window;
    const int64_t *image = product->operands[0]->shape.dims;
    define_number(writer, "WINDOWS", window != NULL);
    if (is_int8_product(product))
        define(writer, "FILLER", window ? pass_index(writer, "filler", window->filler) : "0");
    if (!window) return;
    define_number(writer, "FILTER_GRADIENT", window->filter_gradient);
    pass_index(writer, "height", image[2]);
    pass_index(writer, "width", image[3]);
    pass_index(writer, "channels", image[4]);
    pass_index(writer, "window_width", window->kernel[1]);
    pass_index(writer, "top", window->before[0]);
    pass_index(writer, "left", window->before[1]);
    pass_index(writer, "stride_y", window->strides[0]);
    pass_index(writer, "stride_x", window->strides[1]);
    pass_index(writer, "dilation_y", window->dilations[0]);
    pass_index(writer, "dilation_x", window->dilations[1]);
    pass_index(writer, "out_height", window->positions[0]);
    pass_index(writer, "out_width", window->positions[1]);
}

static bool has_slow_function(const struct group *group) {
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        enum primitive primitive = term->node->primitive;
        if (term->kind == TERM_COMPUTE && primitive >= SQRT && primitive <= ERF) return true;
    }
    return false;
}

// Only a constant's columns are the same at every size of a model, and need no further kernel.
static bool should_pair_vectors(const struct writer *writer, const struct node *product) {
    enum { MOST_LANES = 16 };
    int lanes = 2 * writer->lanes, axis = last_with_role(writer->group, ROLE_COLUMN);
    return product->matmul.kernel->pairs_vectors &&
           type_size(type_widened(product->type)) == sizeof(float) && lanes <= MOST_LANES &&
           product->operands[1]->constant && axis >= 0 &&
           writer->group->domain.dims[axis] % lanes == 0 && has_slow_function(writer->group);
}

static void write_epilogue(struct writer *writer, const struct node *product) {
    writer->lanes = lanes_for(writer->planner->target, product->type);
    if (should_pair_vectors(writer, product)) writer->lanes *= 2;
    int lane_axis = product->matmul.kernel->scalar_epilogue ? -1 : epilogue_lane_axis(writer);
    if (writer->group->scatter) write_scatter_epilogue(writer);
    write_expression(writer, BY_PRODUCT, lane_axis);
    if (writer->group->pairing) {
        define_number(writer, "PAIRED", 1);
        define_number(writer, "HALVED", writer->group->pairing == HALVED);
    }
    define(writer, "Sum", value_type(product->type));
    define_number(writer, "COMPUTES_VECTORS", lane_axis >= 0);
}

static void write_common_part(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    write_epilogue(writer, product);
    pass_operand(writer, "a", product->operands[0]);
    pass_operand(writer, "b", product->operands[1]);
    pass_batch_sizes(writer, product);
    pass_index(writer, "rows", sizes.rows);
    pass_index(writer, "columns", sizes.columns);
    pass_depth(writer, product);
    pass_window(writer, product);
    // Consumer GPUs have few units for f64, and CPUs may have no vectors for long integers.
    if (type_widened(product->type) != CLD_F32) writer->launch.slow_flops += 32 * flops_of(sizes);
}

// A team of work-items computes a row into local memory.
static void write_row_prologue(struct writer *writer, int64_t team) {
    const struct group *group = writer->group;
    struct group row = *group->prologue;
    cld_type type = row.result->stored;
    for (int i = 0; i < row.domain.rank; i++) {
        if (!row.reduces) row.roles[i] = ROLE_INNER;
        if (row.roles[i] != ROLE_INNER) row.store.strides[i] = 0;
    }
    writer->group = &row;
    write_expression(writer, BY_PROLOGUE, row.domain.rank - 1);
    writer->group = group;
    define(writer, "Held", type == CLD_F32 ? "float" : "ushort");
    define(writer, "HELD_CODEC", type == CLD_F32 ? "plain" : type_name(type));
    define_number(writer, "TEAM_SIZE", team);
    define_number(writer, "STEPS", CEIL_DIV(group_count(&row, ROLE_INNER), team * writer->lanes));
}

static void write_pointwise_prologue(struct writer *writer) {
    const struct group *group = writer->group;
    writer->group = group->prologue;
    write_expression(writer, BY_OPERAND, group->prologue->domain.rank - 1);
    writer->group = group;
}

static void write_prologue(struct writer *writer, const struct kernel_template *kernel) {
    bool reduces = writer->group->prologue->reduces;
    define_number(writer, "PROLOGUE_REDUCES", reduces);
    if (!kernel->has_pointwise_prologue)
        write_row_prologue(writer, (int64_t)writer->launch.group_size);
    else if (reduces) write_row_prologue(writer, ROW_TEAM);
    else write_pointwise_prologue(writer);
}

void write_product(struct planner *planner, const struct group *group) {
    const struct node *product = group->product ? group->product : group->result;
    const struct kernel_template *kernel = product->matmul.kernel;
    struct writer writer;
    writer_init(&writer, planner, group, kernel->name);
    if (kernel->tiling) writer.launch.tile = (int)(product->matmul.tile - kernel->tiling->tiles);
    writer.launch.use = use_bit((struct template_use){kernel, form_of(product)});
    if (kernel->file) write_common_part(&writer, product);
    writer.launch.flops = flops_of(sizes_of(product));
    writer.launch.on_tensor_cores = kernel->on_tensor_cores;
    kernel->launch(&writer, product);
    if (kernel->prologue_weights || kernel->has_pointwise_prologue)
        define_number(&writer, "HAS_PROLOGUE", group->prologue != NULL);
    if (group->prologue) write_prologue(&writer, kernel);
    writer_finish(&writer, kernel->file);
}
