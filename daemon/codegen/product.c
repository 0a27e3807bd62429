// Launches for matrix products, and for packing their operands.
#include "daemon/codegen/expression.h"
#include "daemon/passes/products.h"

struct sizes {
    int64_t batches, rows, columns, depth;
};

static struct sizes sizes_of(const struct node *product) {
    return (struct sizes){shape_count_over(&product->shape, AXES(0, BATCH_AXES)),
                          product->shape.dims[ROW_AXIS], product->shape.dims[COLUMN_AXIS],
                          product->matmul.depth};
}

static double flops_of(struct sizes sizes) {
    return 2.0 * (double)(sizes.batches * sizes.rows * sizes.columns) * (double)sizes.depth;
}

static void pass_batch_sizes(struct writer *writer, const struct node *node) {
    pass_index(writer, "batches_1", node->shape.dims[1]);
    pass_index(writer, "batches_2", node->shape.dims[2]);
}

static void launch_tiles(struct writer *writer, struct sizes sizes, int rows, int columns,
                         size_t group_size) {
    writer->launch.groups =
        sizes.batches * CEIL_DIV(sizes.rows, rows) * CEIL_DIV(sizes.columns, columns);
    writer->launch.group_size = group_size;
}

static const char *on_cpu(struct writer *writer, struct sizes sizes) {
    const struct target *target = writer->planner->target;
    struct layout layout;
    int64_t panel = memory_of(writer->group->product->operands[1], &layout)->panel;
    int64_t vectors = panel / writer->lanes, panels = CEIL_DIV(sizes.columns, panel);
    // Three quarters of the vector registers hold sums, and each row takes a pointer register.
    int64_t rows = MIN((target->vector_bytes >= 64 ? 24 : 12) / vectors, 8);
    define_number(writer, "VECTORS", vectors);
    define_number(writer, "ROWS", rows);

    // A panel stays in cache for a whole band, so bands are as tall as sharing the work allows.
    int64_t bands = CEIL_DIV((int64_t)8 * target->compute_units, sizes.batches * panels);
    int64_t band = ROUND_UP(CEIL_DIV(sizes.rows, bands), rows);
    band = MIN(band, 64 * rows);
    pass_index(writer, "band", band);
    launch_items(writer, sizes.batches * panels * CEIL_DIV(sizes.rows, band));
    return "matmul_cpu.cl";
}

static bool runs_along(struct node *operand, int axis) {
    struct layout layout;
    memory_of(operand, &layout);
    return layout.strides[axis] == 1;
}

static const char *tiled(struct writer *writer, struct sizes sizes) {
    const struct target *target = writer->planner->target;
    const struct node *product = writer->group->product;
    int side = target->max_group_size >= 256 ? 16 : 8;
    int64_t large_tiles = sizes.batches * (sizes.rows / 128) * (sizes.columns / 128);
    int each = large_tiles >= target->compute_units && type_size(product->type) <= 4 ? 8 : 4;
    define_number(writer, "SIDE", side);
    define_number(writer, "EACH", each);
    define_number(writer, "A_RUNS_IN_DEPTH", runs_along(product->operands[0], COLUMN_AXIS));
    define_number(writer, "B_RUNS_IN_DEPTH", runs_along(product->operands[1], ROW_AXIS));
    launch_tiles(writer, sizes, side * each, side * each, (size_t)side * side);
    return "matmul_tiled.cl";
}

static const char *on_tensor_cores(struct writer *writer, struct sizes sizes) {
    const struct node *product = writer->group->product;
    bool wide = product->matmul.kernel == MATMUL_WGMMA;
    define(writer, "OPERAND", product->type == CLD_BF16 ? "\"bf16\"" : "\"f16\"");
    launch_tiles(writer, sizes, 128, wide ? 256 : 128, wide ? 256 : 128);
    return wide ? "matmul_wgmma.cl" : "matmul_mma.cl";
}

static const struct {
    const char *kind;
    const char *(*configure)(struct writer *writer, struct sizes sizes); // Returns the template.
} kernels[] = {
    [MATMUL_CPU] = {"matmul cpu", on_cpu},
    [MATMUL_TILED] = {"matmul tiled", tiled},
    [MATMUL_MMA] = {"matmul mma", on_tensor_cores},
    [MATMUL_WGMMA] = {"matmul wgmma", on_tensor_cores},
};

// A vector of sums may not run across two dimensions of the result.
static int lane_axis_of(const struct group *group, int lanes) {
    int axis = last_with_role(group, ROLE_COLUMN);
    if (axis < 0 || lanes == 1) return -1;
    int64_t size = group->space.dims[axis];
    return size == group_count(group, ROLE_COLUMN) || size % lanes == 0 ? axis : -1;
}

void write_product(struct planner *planner, const struct group *group) {
    const struct node *product = group->product;
    struct sizes sizes = sizes_of(product);
    struct writer writer;
    writer_init(&writer, planner, group, kernels[product->matmul.kernel].kind);
    writer.lanes = lanes_for(planner->target, product->type);
    int lane_axis = lane_axis_of(group, writer.lanes);
    write_expression(&writer, BY_PRODUCT, lane_axis);

    define(&writer, "Sum", value_type(product->type));
    define_number(&writer, "COMPUTES_VECTORS", lane_axis >= 0);
    pass_operand(&writer, "a", product->operands[0]);
    pass_operand(&writer, "b", product->operands[1]);
    pass_batch_sizes(&writer, product);
    pass_index(&writer, "rows", sizes.rows);
    pass_index(&writer, "columns", sizes.columns);
    pass_index(&writer, "depth", sizes.depth);
    writer.launch.flops = flops_of(sizes);
    writer_finish(&writer, kernels[product->matmul.kernel].configure(&writer, sizes));
}

void write_library_product(struct planner *planner, const struct group *group) {
    const struct node *product = group->result;
    struct sizes sizes = sizes_of(product);
    struct library_product *call = ARENA_NEW(&planner->plan->arena, struct library_product, 1);
    *call = (struct library_product){product->type, sizes.batches, sizes.rows, sizes.columns,
                                     sizes.depth};
    struct writer writer;
    writer_init(&writer, planner, group, "matmul clblast");
    for (int i = 0; i < 2; i++) {
        __typeof__(call->a) *operand = i ? &call->b : &call->a;
        struct layout layout;
        int64_t stride;
        const struct node *memory = memory_of(product->operands[i], &layout);
        pass_buffer(&writer, i ? "b" : "a", memory, layout.offset);
        batch_stride(&layout, &stride);
        operand->batch_stride = stride;
        operand->transposed = !has_dense_lines(&layout, COLUMN_AXIS, ROW_AXIS);
        operand->line_stride = layout.strides[operand->transposed ? COLUMN_AXIS : ROW_AXIS];
    }
    pass_result(&writer, 0);
    writer.launch.library = call;
    writer.launch.flops = flops_of(sizes);
    writer_finish(&writer, NULL);
}

void write_pack(struct planner *planner, const struct group *group) {
    enum { PANEL_DEPTH = 64, TILE = 64 };
    const struct node *pack = group->result;
    struct writer writer;
    writer_init(&writer, planner, group, "pack");
    struct layout from = pass_operand(&writer, "x", pack->operands[0]);
    int64_t batches = shape_count_over(&from.shape, AXES(0, BATCH_AXES));
    int64_t rows = from.shape.dims[ROW_AXIS], columns = from.shape.dims[COLUMN_AXIS];
    pass_result(&writer, 0);
    pass_batch_sizes(&writer, pack);
    pass_index(&writer, "rows", rows);
    pass_index(&writer, "columns", columns);
    if (pack->panel) {
        writer.lanes = lanes_for(planner->target, pack->type);
        define_number(&writer, "BLOCK", PANEL_DEPTH);
        pass_index(&writer, "panel", pack->panel);
        launch_items(&writer, batches * CEIL_DIV(rows, PANEL_DEPTH) * pack->shape.dims[ROW_AXIS]);
    } else {
        launch_tiles(&writer, (struct sizes){batches, rows, columns}, TILE, TILE, 256);
    }
    writer_finish(&writer, pack->panel ? "pack_panels.cl" : "pack_rows.cl");
}
