// Launches for matrix products.
#include "daemon/compiler/codegen/product.h"

#include "daemon/compiler/codegen/expression.h"

void pass_batch_sizes(struct writer *writer, const struct node *node) {
    pass_index(writer, "batches_1", node->shape.dims[1]);
    pass_index(writer, "batches_2", node->shape.dims[2]);
}

void launch_tiles(struct writer *writer, struct product_sizes sizes, int height, int width,
                  size_t group_size) {
    writer->launch.groups = tiles_in(sizes, height, width);
    writer->launch.group_size = group_size;
}

// A vector of sums may not run across two dimensions of the result.
static int lane_axis_of(const struct group *group, const struct target *target, int lanes) {
    int axis = last_with_role(group, ROLE_COLUMN);
    if (!suits_vectors(group, target, axis, lanes)) return -1;
    int64_t size = group->domain.dims[axis];
    return size == group_count(group, ROLE_COLUMN) || size % lanes == 0 ? axis : -1;
}

// The most rows of a that stay in the second cache while the panels of b pass, in even bands.
static int64_t cached_rows(const struct node *product, struct product_sizes sizes) {
    enum { BYTES = 128 << 10, FEWEST = 64 }; // Each band fetches all of b.
    // Windows overlap, so each adds about one pixel.
    int64_t length = product->operands[0]->shape.dims[COLUMN_AXIS];
    int64_t most = MAX(BYTES / MAX(length * (int64_t)type_size(product->type), 1), FEWEST);
    return CEIL_DIV(sizes.rows, CEIL_DIV(sizes.rows, most));
}

// Finding a pixel of a window takes as long as multiplying a few of its channels.
static int64_t window_slowness(const struct node *product) {
    enum { CHANNELS = 8 };
    return product->matmul.window ? 1 + CHANNELS / product->operands[0]->shape.dims[COLUMN_AXIS]
                                  : 1;
}

static const char *on_cpu(struct writer *writer, struct product_sizes sizes) {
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
    enum { MOST_MULTIPLICATIONS = 1 << 27 }; // Of a work-item: a few milliseconds.
    int64_t per_row = panel * sizes.depth * window_slowness(writer->group->product);
    band = MIN(band, MIN(64, CEIL_DIV(MOST_MULTIPLICATIONS, rows * per_row)) * rows);
    writer->launch.slow_flops +=
        2.0 * (double)(sizes.batches * panels * sizes.rows) * (double)per_row - flops_of(sizes);
    // With narrow panels, fetching all of a again for each costs more than fetching them again.
    bool band_stays = target->vector_bytes < 64;
    if (band_stays) band = MIN(band, ROUND_UP(cached_rows(writer->group->product, sizes), rows));
    define_number(writer, "BAND_STAYS", band_stays);
    pass_index(writer, "band", band);
    launch_items(writer, sizes.batches * panels * CEIL_DIV(sizes.rows, band));
    return "cpu/matmul_cpu.cl";
}

// Tells the template whether an operand's memory runs in depth, and whether it suits vectors.
static void define_direction(struct writer *writer, char name, struct node *operand,
                             int depth_axis) {
    struct layout layout;
    memory_of(operand, &layout);
    bool in_depth = layout.strides[depth_axis] == 1;
    int along = in_depth ? depth_axis : ROW_AXIS + COLUMN_AXIS - depth_axis;
    define_number(writer, format(writer, "%c_RUNS_IN_DEPTH", name), in_depth);
    define_number(writer, format(writer, "%c_ALIGNED", name), is_aligned(&layout, along, 4));
}

static const char *tiled(struct writer *writer, struct product_sizes sizes) {
    const struct node *product = writer->group->product;
    const struct tile *tile = product->matmul.tile;
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "EACH", tile->each);
    define_number(writer, "STEP", tile->step);
    if (is_filter_gradient(product)) {
        define_number(writer, "A_RUNS_IN_DEPTH", false);
        define_number(writer, "A_ALIGNED", true);
    } else {
        define_direction(writer, 'A', product->operands[0], COLUMN_AXIS);
    }
    define_direction(writer, 'B', product->operands[1], ROW_AXIS);
    launch_tiles(writer, sizes, tile->height, tile->width,
                 (size_t)tile->height * tile->width / tile->each / tile->each);
    // A tile takes as long however empty it is, and longer if it gathers windows.
    double whole = 2.0 * (double)(writer->launch.groups * tile->height * tile->width * sizes.depth);
    writer->launch.slow_flops += whole * (product->matmul.window ? 2 : 1) - flops_of(sizes);
    return "gpu/matmul_tiled.cl";
}

static const char *by_vector(struct writer *writer, struct product_sizes sizes) {
    struct layout a, b;
    memory_of(writer->group->product->operands[0], &a);
    memory_of(writer->group->product->operands[1], &b);
    bool in_depth = b.strides[ROW_AXIS] == 1;
    bool aligned = in_depth ? is_aligned(&a, COLUMN_AXIS, 4) && is_aligned(&b, ROW_AXIS, 4)
                            : is_aligned(&b, COLUMN_AXIS, 4);
    int columns = in_depth ? 8 : 16;
    define_number(writer, "B_RUNS_IN_DEPTH", in_depth);
    define_number(writer, "RUN", aligned ? 4 : 1);
    define_number(writer, "COLUMNS", columns);
    define_number(writer, "ITEMS", VECTOR_KERNEL_ITEMS);
    launch_tiles(writer, sizes, 1, columns, VECTOR_KERNEL_ITEMS);
    return "gpu/matmul_vector.cl";
}

static const char *depthwise(struct writer *writer, struct product_sizes sizes) {
    const struct target *target = writer->planner->target;
    int run = lane_axis_of(writer->group, target, writer->lanes) >= 0 ? writer->lanes : 1;
    int64_t items = sizes.rows * sizes.columns / run;
    if (target->vector_bytes) {
        enum { ITEM_TAPS = 1 << 12 };
        int64_t runs = sizes.rows * CEIL_DIV(sizes.columns, run);
        int64_t each = CEIL_DIV(ITEM_TAPS, sizes.depth);
        pass_index(writer, "runs", runs);
        pass_index(writer, "runs_each", each);
        items = CEIL_DIV(runs, each);
    }
    writer->launch.slow_flops += flops_of(sizes) * (run > 1 ? 16 : 64);
    launch_items(writer, items);
    return "common/depthwise.cl";
}

static const char *with_mma(struct writer *writer, struct product_sizes sizes) {
    launch_tiles(writer, sizes, 128, 128, 128);
    return "nvidia/matmul_mma.cl";
}

static const char *with_wgmma(struct writer *writer, struct product_sizes sizes) {
    const struct node *product = writer->group->product;
    const struct tile *tile = product->matmul.tile;
    struct layout b;
    memory_of(product->operands[1], &b);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "STAGES", tile->stages);
    define_number(writer, "OVERLAP", tile->overlap);
    define_number(writer, "A_RUNS_IN_DEPTH", !left_runs_across(product));
    define_number(writer, "B_RUNS_IN_DEPTH", b.strides[COLUMN_AXIS] == 1);

    int64_t parts = joined_parts(product, writer->planner->target);
    int64_t span = ROUND_UP(CEIL_DIV(sizes.depth, parts), 64);
    sizes.batches *= CEIL_DIV(sizes.depth, span);
    launch_tiles(writer, sizes, tile->height, tile->width, (size_t)2 * tile->height);
    define_number(writer, "SPLIT", parts > 1);
    if (parts > 1) {
        pass_index(writer, "span", span);
        pass_scratch(writer, "partials", writer->launch.groups * tile->height * tile->width);
        pass_counters(writer);
    }
    return "nvidia/matmul_wgmma.cl";
}

static void pass_window(struct writer *writer, const struct node *product) {
    const struct sliding_window *window = product->matmul.window;
    const int64_t *image = product->operands[0]->shape.dims;
    define_number(writer, "WINDOWS", window != NULL);
    if (!window) return;
    define_number(writer, "FILTER_GRADIENT", window->filter_gradient);
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {
        {"height", image[2]},
        {"width", image[3]},
        {"channels", image[4]},
        {"window_width", window->kernel[1]},
        {"top", window->before[0]},
        {"left", window->before[1]},
        {"stride_y", window->strides[0]},
        {"stride_x", window->strides[1]},
        {"dilation_y", window->dilations[0]},
        {"dilation_x", window->dilations[1]},
        {"out_height", window->positions[0]},
        {"out_width", window->positions[1]},
    };
    for (size_t i = 0; i < LENGTH(numbers); i++)
        pass_index(writer, numbers[i].name, numbers[i].value);
    if (product->operand_count > 2) {
        struct layout layout;
        pass_buffer(writer, "zeros", memory_of(product->operands[2], &layout), 0);
    }
}

static void pass_depth(struct writer *writer, const struct node *product) {
    int64_t depth = product->matmul.depth, whole = product->matmul.whole_depth;
    define_number(writer, "IN_PARTS", whole != 0);
    if (whole) pass_index(writer, "span", depth);
    pass_index(writer, "depth", whole ? whole : depth);
}

static const struct {
    const char *kind;
    const char *(*configure)(struct writer *writer,
                             struct product_sizes sizes); // Returns the template.
    bool ends_in_scalars;
} kernels[] = {
    [MATMUL_CPU] = {"matmul cpu", on_cpu},
    [MATMUL_TILED] = {"matmul tiled", tiled},
    [MATMUL_MMA] = {"matmul mma", with_mma},
    [MATMUL_WGMMA] = {"matmul wgmma", with_wgmma},
    [MATMUL_ATTENTION_MMA] = {"attention mma", attend_with_mma},
    [MATMUL_ATTENTION_CPU] = {"attention cpu", attend_on_cpu},
    [MATMUL_DEPTHWISE] = {"depthwise", depthwise},
    [MATMUL_VECTOR] = {"matmul vector", by_vector, true},
    [MATMUL_ATTENTION_VECTOR] = {"attention vector", attend_by_vector, true},
};

void write_product(struct planner *planner, const struct group *group) {
    const struct node *product = group->product;
    struct product_sizes sizes = sizes_of(product);
    struct writer writer;
    writer_init(&writer, planner, group, kernels[product->matmul.kernel].kind);
    writer.lanes = lanes_for(planner->target, product->type);
    int lane_axis = kernels[product->matmul.kernel].ends_in_scalars
                        ? -1
                        : lane_axis_of(group, planner->target, writer.lanes);
    write_expression(&writer, BY_PRODUCT, lane_axis);

    define(&writer, "Sum", value_type(product->type));
    define_number(&writer, "COMPUTES_VECTORS", lane_axis >= 0);
    pass_operand(&writer, "a", product->operands[0]);
    pass_operand(&writer, "b", product->operands[1]);
    pass_batch_sizes(&writer, product);
    pass_index(&writer, "rows", sizes.rows);
    pass_index(&writer, "columns", sizes.columns);
    pass_depth(&writer, product);
    pass_window(&writer, product);
    writer.launch.flops = flops_of(sizes);
    // Consumer GPUs have few units for f64, and CPUs may have no vectors for long integers.
    if (type_widened(product->type) != CLD_F32) writer.launch.slow_flops += 32 * flops_of(sizes);
    writer.launch.on_tensor_cores = on_tensor_cores(product);
    if (on_tensor_cores(product))
        define(&writer, "OPERAND", product->type == CLD_BF16 ? "\"bf16\"" : "\"f16\"");
    writer_finish(&writer, kernels[product->matmul.kernel].configure(&writer, sizes));
}

void write_library_product(struct planner *planner, const struct group *group) {
    const struct node *product = group->result;
    struct product_sizes sizes = sizes_of(product);
    struct library_product *call = ARENA_NEW(&planner->plan->arena, struct library_product, 1);
    struct product_sizes block = library_block(sizes, LIBRARY_TILE, planner->target);
    *call = (struct library_product){product->type, sizes.rows,    sizes.columns, sizes.depth,
                                     block.rows,    block.columns, block.depth};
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
    writer.launch.groups =
        tiles_in(sizes, (int)block.rows, (int)block.columns) * CEIL_DIV(sizes.depth, block.depth);
    writer.launch.flops = flops_of(sizes);
    writer_finish(&writer, NULL);
}
