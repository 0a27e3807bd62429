// 3 x 3 convolutions of stride 1 on a CPU, by Winograd's F(2 x 2, 3 x 3). The kernel transforms the
// filters as it goes, so they are packed as for any product, and take no more memory.
#include "daemon/compiler/templates/cpu/matmul_cpu.h"
#include "daemon/compiler/templates/test_problems.h"

// These size the arrays on the kernel's stack, which come to about a megabyte.
enum { MOST_CHANNELS = 512, LARGEST_BLOCK = 48, MOST_PIXELS = 24 * MOST_CHANNELS };
enum { CHANNEL_RUN = 16 }; // The lanes of the widest vector.

static int64_t tiles_of(const struct node *product) {
    const int64_t *positions = product->matmul.window->positions;
    return size_of(product->operands[0], 1) * CEIL_DIV(positions[0], 2) * CEIL_DIV(positions[1], 2);
}

// The size of the image hardly counts, so that a model's new size needs no other kernel.
static bool matches(tensor product, const struct compile_options *options) {
    enum { FEWEST_COLUMNS = 16, FEWEST_TILES = 6 };
    (void)options;
    const struct sliding_window *window = product->matmul.window;
    int64_t channels = size_of(product->operands[0], COLUMN_AXIS);
    bool suits = type_widened(product->type) == CLD_F32 && !window->filter_gradient &&
                 sizes_of(product).batches == 1 && channels % CHANNEL_RUN == 0 &&
                 channels <= MOST_CHANNELS && sizes_of(product).columns >= FEWEST_COLUMNS &&
                 tiles_of(product) >= FEWEST_TILES;
    for (int i = 0; i < 2; i++)
        suits &= window->kernel[i] == 3 && window->strides[i] == 1 && window->dilations[i] == 1 &&
                 window->positions[i] > 1;
    return suits;
}

// Each block of tiles transforms the filters again, and each group of panels the pixels. So blocks
// are as large as the stack allows, and groups as large as sharing the work does.
static void launch(struct writer *writer, const struct node *product) {
    const struct target *target = writer->planner->target;
    int64_t rows = define_register_tile(writer, product), tiles = tiles_of(product);
    int64_t channels = size_of(product->operands[0], COLUMN_AXIS);
    int64_t most = MIN(LARGEST_BLOCK, MOST_PIXELS / channels) / rows * rows;
    int64_t block = ROUND_UP(CEIL_DIV(tiles, CEIL_DIV(tiles, most)), rows);
    int64_t blocks = CEIL_DIV(tiles, block), panel = panel_width(product, target);
    int64_t panels = CEIL_DIV(sizes_of(product).columns, panel);
    int64_t group = CEIL_DIV(panels, CEIL_DIV((int64_t)2 * target->compute_units, blocks));
    // A work-item may have to take plain sums after all.
    group = MIN(group, CEIL_DIV(MOST_MULTIPLICATIONS, 4 * block * panel * product->matmul.depth));
    group = CEIL_DIV(panels, CEIL_DIV(panels, group));
    define_number(writer, "MOST_CHANNELS", MOST_CHANNELS);
    define_number(writer, "LARGEST_BLOCK", LARGEST_BLOCK);
    define_number(writer, "MOST_PIXELS", MOST_PIXELS);
    pass_index(writer, "tile_count", tiles);
    pass_index(writer, "block", block);
    pass_index(writer, "group", group);
    launch_items(writer, blocks * CEIL_DIV(panels, group));
}

const struct kernel_template winograd_cpu_template = {
    .name = "winograd cpu",
    .file = "cpu/winograd_cpu.cl",
    .needs = {CPU_ONLY},
    .matches = matches,
    .deepest = 9 * MOST_CHANNELS,
    .pairs_vectors = true,
    .arrange = arrange_matmul_cpu,
    .right_operand = RIGHT_IN_PANELS,
    .launch = launch,
    .tests = {[FORM_CONVOLUTION] = {wide_convolution_problem, CLD_F32}},
};
