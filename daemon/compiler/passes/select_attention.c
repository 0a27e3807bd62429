// Gives each ATTENTION its template, or decomposes it if none takes it.
//
// A mask that comes as a bias also gets its ranges here. They are found on the device, so it does
// not matter how the model made the mask, nor whether the mask depends on the job. Kernels then
// skip the keys outside a range, and read no bias if it is all 0 inside, as in a causal or a
// padding mask.
#include <math.h>

#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

// A key is hidden if its bias is so far below the greatest of its row that no score makes up for
// it. A row of nothing but the lowest finite number is thus not hidden, and weighs its keys alike.
static tensor is_hidden(tensor bias) {
    double far = bias->type == CLD_F16 ? 65000 : -MASKING;
    bias = widen(bias);
    tensor below = subtract(bias, reduce(MAXIMUM, bias, AXIS(COLUMN_AXIS)));
    return binary(OR, less_equal(below, like(bias, -far)), equal(bias, like(bias, -INFINITY)));
}

// Templates take so few keys that f32 counts them exactly.
static tensor ranges_of(tensor bias) {
    int64_t depth = size_of(bias, COLUMN_AXIS);
    tensor hidden = is_hidden(bias), key = cast(iota(bias->graph, depth), CLD_F32);
    axis_set keys = AXIS(COLUMN_AXIS);
    tensor begins = reduce(MINIMUM, where(hidden, like(key, (double)depth), key), keys);
    tensor ends = reduce(MAXIMUM, where(hidden, like(key, 0), plus(key, 1)), keys);
    tensor is_zero = cast(equal(widen(bias), like(key, 0)), CLD_F32);
    tensor zeros = reduce(ADD, where(hidden, like(key, 0), is_zero), keys);
    tensor is_unbiased = cast(less_equal(subtract(ends, begins), zeros), CLD_I64);
    return add(key_ranges(cast(begins, CLD_I64), cast(ends, CLD_I64), depth),
               times(is_unbiased, (double)UNBIASED));
}

// The last mask that was met. The layers of a model share theirs.
struct mask {
    tensor memory, ranges;
    struct layout layout;
};

// Finding the ranges reads the bias once, which pays if several heads would. A GPU reads a short
// row of it in less time than it takes to learn that it need not.
static bool gains_from_ranges(struct attention attention, const struct target *target) {
    enum { SHORT_ROW = 64 };
    if (!attention.bias || attention.ranges) return false;
    tensor distinct = without_repeats(attention.bias);
    return count_of(distinct) < count_of(attention.bias) &&
           size_of(distinct, COLUMN_AXIS) > (is_cpu(target) ? 1 : SHORT_ROW);
}

static void add_ranges(tensor node, struct mask *last) {
    struct attention attention = attention_of(node);
    tensor bias = without_repeats(attention.bias);
    struct mask mask;
    mask.memory = memory_of(bias, &mask.layout);
    if (mask.memory != last->memory || !layout_equal(&mask.layout, &last->layout)) {
        mask.ranges = ranges_of(bias);
        *last = mask;
    }
    struct shape shape = node->shape;
    shape.dims[COLUMN_AXIS] = 1;
    attention.ranges = broadcast(last->ranges, shape);
    set_attention(node, attention);
}

bool select_attention(struct compilation *compilation) {
    const struct compile_options *options = compilation->options;
    struct mask last = {0};
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n];
        if (node->primitive != ATTENTION) continue;
        compilation->graph->label = node->label;
        changed = true;
        const struct kernel_template *kernel = find_template(node, options);
        if (!kernel) {
            replace_node(node, decompose_attention(attention_of(node)));
            continue;
        }
        if (gains_from_ranges(attention_of(node), options->target)) add_ranges(node, &last);
        assign_template(node, kernel, options);
    }
    return changed;
}
