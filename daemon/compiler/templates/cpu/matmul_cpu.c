// Products and convolutions on a CPU, by tiles of sums that stay in vector registers. The right
// operand is packed in panels, as in GotoBLAS.
#include "daemon/compiler/templates/cpu/matmul_cpu.h"

#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/test_problems.h"

enum { PADDING = 2 };      // The third operand of a convolution: what a tap in the padding reads.
enum { FEWEST_ROWS = 64 }; // That are worth a band of their own, since each band fetches b again.

void add_padding_pixel(tensor product, int64_t span) {
    tensor filler = like(product->operands[0], product->matmul.window->filler);
    add_operand(product, unary(COPY, broadcast(filler, SHAPE(span))));
}

int64_t panel_width(const struct node *product, const struct target *target) {
    int64_t lanes = lanes_for(target, product->type);
    // With 16 registers, a tile three vectors wide leaves none spare, and LLVM then spills sums.
    int64_t vectors = target->vector_bytes >= 64 ? 4 : 2;
    return lanes * (sizes_of(product).columns <= 2 * lanes ? 2 : vectors);
}

static void arrange_image(tensor product) {
    enum { FEW_CHANNELS = 4 }; // The channels of a photo are not worth bringing together.
    struct layout image = layout_in_memory(product->operands[0]);
    int64_t channels = image.shape.dims[COLUMN_AXIS], stride = image.strides[COLUMN_AXIS];
    if (channels > FEW_CHANNELS || stride < 0) {
        align_channels(product, 1);
        stride = 1;
    }
    // A pixel of a planar image spans megabytes. Sizes that round up alike share their zeros.
    int64_t span = 1;
    while (span <= (channels - 1) * stride) span *= 2;
    add_padding_pixel(product, span);
}

void arrange_matmul_cpu(tensor product, const struct compile_options *options) {
    widen_beforehand(product, 0);
    if (product->matmul.window) arrange_image(product);
    int64_t columns = size_of(product, COLUMN_AXIS), panel = panel_width(product, options->target);
    product->operands[1] = packed(product->operands[1], type_widened(product->type), panel,
                                  CEIL_DIV(columns, panel), product->matmul.depth * panel);
}

// The height of equal bands of a's rows, each of which stays in the L2 cache while b's panels pass.
static int64_t cached_rows(const struct node *product, int64_t rows) {
    enum { BYTES = 128 << 10 };
    // Windows overlap, so each adds about one pixel.
    tensor a = product->operands[0];
    int64_t most =
        MAX(BYTES / (size_of(a, COLUMN_AXIS) * (int64_t)type_size(a->type)), FEWEST_ROWS);
    return CEIL_DIV(rows, CEIL_DIV(rows, most));
}

// Finding a pixel of a window takes as long as multiplying a few of its channels.
static int64_t window_slowness(const struct node *product) {
    enum { FINDING_COST = 8 };
    if (!product->matmul.window) return 1;
    return 1 + FINDING_COST / size_of(product->operands[0], COLUMN_AXIS);
}

int64_t define_register_tile(struct writer *writer, const struct node *product) {
    const struct target *target = writer->planner->target;
    if (product->matmul.window)
        pass_buffer(writer, "padding", memory_of(product->operands[PADDING], &(struct layout){0}),
                    0);
    int64_t panel = panel_width(product, target), lanes = lanes_for(target, product->type);
    // Three quarters of the vector registers hold sums, and each row takes a pointer register.
    int64_t rows = MIN((target->vector_bytes >= 64 ? 24 : 12) / (panel / lanes), 8);
    define_number(writer, "VECTORS", panel / writer->lanes);
    define_number(writer, "PAIRS_VECTORS", writer->lanes > lanes);
    define_number(writer, "ROWS", rows);
    return rows;
}

// The number of panels in equal groups, each of which stays in the L2 cache while a's rows pass.
static int64_t cached_panels(int64_t panels, int64_t panel_bytes) {
    enum { BYTES = 128 << 10 };
    return CEIL_DIV(panels, CEIL_DIV(panels, MAX(BYTES / MAX(panel_bytes, 1), 1)));
}

// Few rows would wait for each panel to come from memory. So a work-item that has all the rows
// prefetches the next group, in equal shares for its tiles.
static int64_t prefetch_pace(const struct node *product, int64_t panel, int64_t band,
                             int64_t rows) {
    int64_t tiles = CEIL_DIV(sizes_of(product).rows, rows);
    if (tiles == 1 || band < sizes_of(product).rows || !product->operands[1]->constant) return 0;
    return CEIL_DIV(panel * (int64_t)type_size(product->operands[1]->type), tiles);
}

void launch_matmul_cpu(struct writer *writer, const struct node *product) {
    const struct target *target = writer->planner->target;
    struct product_sizes sizes = sizes_of(product);
    int64_t rows = define_register_tile(writer, product), panel = panel_width(product, target);
    int64_t panels = CEIL_DIV(sizes.columns, panel), wanted = (int64_t)8 * target->compute_units;
    int64_t group =
        cached_panels(panels, panel * sizes.depth * (int64_t)type_size(product->operands[1]->type));
    group =
        MIN(group, CEIL_DIV(sizes.batches * panels * CEIL_DIV(sizes.rows, FEWEST_ROWS), wanted));
    int64_t groups = CEIL_DIV(panels, group);

    // A group stays in cache for a whole band, so bands are as tall as sharing the work allows.
    int64_t band = ROUND_UP(CEIL_DIV(sizes.rows, CEIL_DIV(wanted, sizes.batches * groups)), rows);
    int64_t per_row = panel * sizes.depth * window_slowness(product);
    band = MIN(band, MIN(64, CEIL_DIV(MOST_MULTIPLICATIONS, rows * group * per_row)) * rows);
    writer->launch.slow_flops +=
        2.0 * (double)(sizes.batches * panels * sizes.rows) * (double)per_row - flops_of(sizes);
    // With narrow panels it is cheaper to keep the band in cache, and fetch the panels again.
    bool band_stays = target->vector_bytes < 64;
    if (band_stays) band = MIN(band, ROUND_UP(cached_rows(product, sizes.rows), rows));
    define_number(writer, "BAND_STAYS", band_stays);
    pass_index(writer, "band", band);
    pass_index(writer, "group", group);
    if (!product->matmul.window)
        pass_index(writer, "pace", prefetch_pace(product, panel, band, rows));
    launch_items(writer, sizes.batches * groups * CEIL_DIV(sizes.rows, band));
}

const struct kernel_template matmul_cpu_template = {
    .name = "matmul cpu",
    .file = "cpu/matmul_cpu.cl",
    .needs = {CPU_ONLY},
    .deepest = 1 << 15,
    .pairs_vectors = true,
    .arrange = arrange_matmul_cpu,
    .right_operand = RIGHT_IN_PANELS,
    .launch = launch_matmul_cpu,
    .tests = {[FORM_PRODUCT] = {product_problem, CLD_F32},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F32}},
};
