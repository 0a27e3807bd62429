// Products by quantised weights on a CPU. They are in f32, unless a few rows may be rounded: a
// second template then multiplies those as 16-bit integers, with a scale for each part of a run.
#include "daemon/compiler/templates/block_products.h"

enum { DEEPEST = 1 << 15, FEW_ROWS = 4, MOST_PANELS = 16, TALLEST_BAND = 120, LOWEST_BAND = 24 };

static bool matches(tensor product, const struct compile_options *options) {
    (void)options;
    return has_block_weights(product, DEEPEST);
}

static bool matches_rounded(tensor product, const struct compile_options *options) {
    if (!matches(product, options) || size_of(product, ROW_AXIS) > FEW_ROWS) return false;
    const struct block_format *format = &blocks_of_product(product)->blocks->format;
    return format->bits < 16 &&
           (format->permits_rounding || options->precision == CLD_PRECISION_F16);
}

// Each band decodes all the weights, so bands are as tall as sharing the work allows.
static int64_t band_height(struct product_sizes sizes, const struct target *target) {
    int64_t ample = CEIL_DIV((int64_t)4 * target->compute_units * PANEL_LINES, sizes.columns);
    int64_t bands = MAX(CEIL_DIV(sizes.rows, TALLEST_BAND), MIN(ample, sizes.rows / LOWEST_BAND));
    return CEIL_DIV(sizes.rows, bands);
}

// The work-items among which a band of few rows is shared. Each prepares the rows for itself, so
// they are few, but enough to keep each brief and all cores busy.
static int64_t shares_of_few_rows(struct product_sizes sizes, const struct target *target) {
    enum { MOST_PRODUCTS = 1 << 20 };
    int64_t panels = CEIL_DIV(sizes.columns, PANEL_LINES), units = target->compute_units;
    int64_t least = MAX(CEIL_DIV(panels, MOST_PANELS),
                        sizes.rows * sizes.columns * sizes.depth / MOST_PRODUCTS);
    return MIN(ROUND_UP(least, 2 * units), panels);
}

static void launch_either(struct writer *writer, const struct node *product, bool rounds) {
    const struct target *target = writer->planner->target;
    struct product_sizes sizes = sizes_of(product);
    bool is_few = sizes.rows <= FEW_ROWS;
    // Three quarters of the vector registers hold sums, and each row takes a pointer register.
    int rows = is_few ? rows_at_once(product, FEW_ROWS) : target->vector_bytes >= 64 ? 8 : 6;
    int64_t band = is_few ? rows : ROUND_UP(band_height(sizes, target), rows);
    int64_t shares =
        is_few ? shares_of_few_rows(sizes, target) : CEIL_DIV(sizes.columns, PANEL_LINES);
    pass_block_format(writer, product->operands[1]);
    define_number(writer, "ROUNDS", rounds);
    define_number(writer, "ROWS", rows);
    define_number(writer, "TALLEST_BAND", is_few ? rows : TALLEST_BAND);
    define_number(writer, "MOST_PANELS", is_few ? MOST_PANELS : 1);
    pass_index(writer, "band", band);
    pass_index(writer, "shares", shares);
    count_decoding(writer, CEIL_DIV(sizes.rows, band) * sizes.columns * sizes.depth);
    launch_items(writer, CEIL_DIV(sizes.rows, band) * shares);
}

static void launch(struct writer *writer, const struct node *product) {
    launch_either(writer, product, false);
}

static void launch_rounded(struct writer *writer, const struct node *product) {
    launch_either(writer, product, true);
}

static tensor problem(struct graph *graph, cld_type type) {
    return CONCAT_OF(0, times_blocks(graph, type, 1), times_blocks(graph, type, 9));
}

static tensor rounded_problem(struct graph *graph, cld_type type) {
    return times_blocks(graph, type, 1);
}

const struct kernel_template blocks_cpu_template = {
    .name = "blocks cpu",
    .file = "cpu/blocks_cpu.cl",
    .needs = {CPU_ONLY},
    .matches = matches,
    .deepest = DEEPEST,
    .arrange = arrange_blocks,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {problem, CLD_F32}},
};

const struct kernel_template blocks_cpu_rounded_template = {
    .name = "blocks cpu rounded",
    .file = "cpu/blocks_cpu.cl",
    .needs = {CPU_ONLY},
    .matches = matches_rounded,
    .deepest = DEEPEST,
    .arrange = arrange_blocks,
    .launch = launch_rounded,
    .tests = {[FORM_PRODUCT] = {rounded_problem, CLD_F16}},
};
