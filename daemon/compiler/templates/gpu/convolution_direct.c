// Depthwise convolutions, and those in groups too narrow for a tile, on any GPU. A work-item slides
// its window along a strip of pixels, so that it loads a pixel once for all the windows over it.
#include "daemon/compiler/ir/convolve.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/template.h"
#include "daemon/compiler/templates/test_problems.h"

enum { RUN = 4 }; // The channels of a work-item.
enum { GROUP_SIZE = 128 };

// The channels of the image that each sum reads.
static int64_t group_width(const struct node *product) {
    return product->matmul.window->depthwise ? 1 : size_of(product->operands[0], COLUMN_AXIS);
}

// The kernel holds a line of the window in registers.
static bool matches(tensor product, const struct compile_options *options) {
    enum { WIDEST_WINDOW = 13, LONGEST_STRIDE = 2, WIDEST_GROUP = 8 };
    const struct sliding_window *window = product->matmul.window;
    int64_t columns = size_of(product, COLUMN_AXIS);
    bool is_narrow =
        batch_count(product) > 1 && columns <= WIDEST_GROUP && group_width(product) % RUN == 0;
    (void)options;
    return (window->depthwise || is_narrow) && columns % RUN == 0 && type_is_float(product->type) &&
           type_widened(product->type) == CLD_F32 && window->kernel[1] <= WIDEST_WINDOW &&
           window->strides[1] <= LONGEST_STRIDE && window->dilations[1] == 1;
}

// Both operands have the channels of all groups side by side.
static void arrange(tensor product, const struct compile_options *options) {
    (void)options;
    for (int i = 0; i < 2; i++) {
        tensor x = product->operands[i];
        int64_t groups = size_of(x, 0);
        bool is_interleaved = groups == 1 || layout_in_memory(x).strides[0] == size_of(x, -1);
        if (!is_aligned(x, COLUMN_AXIS, RUN) || !is_interleaved)
            product->operands[i] = groups_first(unary(COPY, groups_last(x)), groups);
    }
}

// The pixels of a work-item, and the lines of their windows that it loads at once.
struct patch {
    int64_t strip, ahead;
};

static int64_t span_of(const struct sliding_window *window, int64_t strip) {
    return (strip - 1) * window->strides[1] + window->kernel[1];
}

// Where the work-items are few, each one's waits for memory add up to the launch's time. Strips are
// then short, and their loads fill the registers.
static struct patch patch_for(const struct node *product, const struct target *target) {
    enum { ITEMS_PER_UNIT = 256, LONGEST_SPAN = 17, LONG_STRIP = 7, REGISTERS = 176 };
    const struct sliding_window *window = product->matmul.window;
    int64_t ample = count_of(product) / RUN / ((int64_t)ITEMS_PER_UNIT * target->compute_units);
    int64_t strip = ample < 2 || target->has_few_registers ? 2 : 4;
    // The images of most classifiers are a multiple of 7 wide.
    if (strip > 2 && ample >= LONG_STRIP && window->depthwise &&
        window->positions[1] % LONG_STRIP == 0)
        strip = LONG_STRIP;
    if (span_of(window, strip) > LONGEST_SPAN) strip /= 2;
    if (window->positions[1] < strip) strip = 1;
    if (ample >= LONG_STRIP || target->has_few_registers) return (struct patch){strip, 1};

    size_t pixel = type_size(memory_of(product->operands[0], &(struct layout){0})->stored);
    int64_t weights = window->kernel[1] * (window->depthwise ? 1 : RUN);
    int64_t most = MAX(REGISTERS / (span_of(window, strip) * (int64_t)pixel + weights * RUN), 1);
    return (struct patch){strip, CEIL_DIV(window->kernel[0], CEIL_DIV(window->kernel[0], most))};
}

// A work-group takes a band of channels over several lines of the image, whose windows overlap.
static int64_t runs_in_band(int64_t runs) {
    enum { FEWEST = 8, MOST = 16 };
    for (int64_t band = MOST; band >= FEWEST; band--)
        if (runs % band == 0) return band;
    return runs;
}

static void launch(struct writer *writer, const struct node *product) {
    const struct sliding_window *window = product->matmul.window;
    struct product_sizes sizes = sizes_of(product);
    struct patch patch = patch_for(product, writer->planner->target);
    int64_t runs = sizes.batches * sizes.columns / RUN;
    int64_t items = size_of(product->operands[0], 1) * window->positions[0] *
                    CEIL_DIV(window->positions[1], patch.strip) * runs;
    define_number(writer, "DEPTHWISE", window->depthwise);
    define_number(writer, "WINDOW_WIDTH", window->kernel[1]);
    define_number(writer, "STRIDE", window->strides[1]);
    define_number(writer, "STRIP", patch.strip);
    define_number(writer, "AHEAD", patch.ahead);
    pass_index(writer, "window_height", window->kernel[0]);
    pass_index(writer, "band", runs_in_band(runs));
    pass_index(writer, "bands", runs / runs_in_band(runs));
    pass_index(writer, "items", items);
    writer->launch.slow_flops += 4 * flops_of(sizes);
    writer->launch.group_size = MIN(GROUP_SIZE, writer->planner->target->max_group_size);
    writer->launch.groups = CEIL_DIV(items, writer->launch.group_size);
}

const struct kernel_template convolution_direct_template = {
    .name = "convolution direct",
    .file = "gpu/convolution_direct.cl",
    .needs = {GPU_ONLY},
    .matches = matches,
    .deepest = 1 << 11,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_CONVOLUTION] = {narrow_groups_problem, CLD_F32},
              [FORM_DEPTHWISE] = {depthwise_problem, CLD_F32}},
};
