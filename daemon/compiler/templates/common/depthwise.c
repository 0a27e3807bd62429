// Depthwise convolutions, in which each channel has a filter of its own, on any device.
#include "daemon/compiler/codegen/vectorization.h"
#include "daemon/compiler/templates/packing.h"
#include "daemon/compiler/templates/template.h"
#include "daemon/compiler/templates/test_problems.h"

// Vectors run along the channels. Only a GPU needs them aligned.
static void arrange(tensor product, const struct compile_options *options) {
    bool in_fours = !is_cpu(options->target) && size_of(product, COLUMN_AXIS) % 4 == 0;
    for (int i = 0; i < 2; i++)
        if (!is_aligned(product->operands[i], COLUMN_AXIS, in_fours ? 4 : 1))
            product->operands[i] = unary(COPY, product->operands[i]);
}

static void launch(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    int run = epilogue_lane_axis(writer) >= 0 ? writer->lanes : 1;
    int64_t items = sizes.rows * sizes.columns / run;
    if (is_cpu(writer->planner->target)) {
        enum { ITEM_TAPS = 1 << 12 }; // Enough to hide the cost of starting a work-item.
        int64_t runs = sizes.rows * CEIL_DIV(sizes.columns, run);
        int64_t each = CEIL_DIV(ITEM_TAPS, sizes.depth);
        pass_index(writer, "runs", runs);
        pass_index(writer, "runs_each", each);
        items = CEIL_DIV(runs, each);
    }
    writer->launch.slow_flops += flops_of(sizes) * (run > 1 ? 16 : 64);
    launch_items(writer, items);
}

const struct kernel_template depthwise_template = {
    .name = "depthwise",
    .file = "common/depthwise.cl",
    .deepest = 1 << 11,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_DEPTHWISE] = {depthwise_problem, CLD_F32}},
};

const struct kernel_template int8_depthwise_template = {
    .name = "int8 depthwise",
    .file = "common/depthwise.cl",
    .operands = INT8_OPERANDS,
    .deepest = 1 << 11,
    .arrange = arrange,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_DEPTHWISE] = {depthwise_problem, CLD_I8}},
};
