// Attention of few queries in 16 bits, as in generating a token, on tensor cores.
#include "daemon/compiler/templates/flash_attention.h"
#include "daemon/compiler/templates/test_problems.h"

enum { WARPS = 8, LOCAL_BYTES = 48 << 10 };

static bool matches(tensor attention, const struct compile_options *options) {
    return has_few_queries(attention) && attends_in_16_bits(attention, options);
}

// A warp has as many keys on their way as its registers hold. The warps' sums must fit local
// memory.
static void launch(struct writer *writer, const struct node *attention) {
    struct product_sizes sizes = sizes_of(attention);
    int head = (int)ROUND_UP(sizes.columns, 64), height = rows_at_once(attention, FEW_QUERIES);
    int warps = (WARPS + 1) * height * (head + 8) * sizeof(float) > LOCAL_BYTES ? WARPS / 2 : WARPS;
    define_operand_type(writer, attention);
    define_number(writer, "TILES", head_of(attention) <= 64 ? 2 : 1);
    int64_t features = ROUND_UP(features_of(attention), 32);
    define_number(writer, "WHOLE_ROWS",
                  features == features_of(attention) && head == sizes.columns);
    pass_attention(writer, attention, features, head);
    launch_bands(writer, attention,
                 (struct bands){height, 32 * warps, head, .joins_at_once = true});
}

const struct kernel_template attention_skinny_template = {
    .name = "attention skinny",
    .file = "nvidia/attention_skinny.cl",
    .needs = {GPU_ONLY, FLASH_FEATURES, 32 * WARPS},
    .matches = matches,
    .fuses_attention = true,
    .deepest = MOST_KEYS,
    .on_tensor_cores = true,
    .arrange = arrange_in_16_bits,
    .right_operand = RIGHT_AS_GIVEN,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {paged_attention_problem, CLD_F16}},
};
