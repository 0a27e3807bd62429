#include "daemon/compiler/templates/flash_attention.h"

#include "daemon/compiler/templates/packing.h"

enum { LONGEST_SPAN_IN_F32 = 8192 };

static bool lies_in_16_bits(tensor attention, tensor x) {
    cld_type type = attention->type == CLD_BF16 ? CLD_BF16 : CLD_F16;
    return memory_of(x, &(struct layout){0})->stored == type &&
           is_aligned(x, COLUMN_AXIS, ELEMENTS_PER_COPY);
}

// Packing a cache of keys and values would take longer than attending to it. Keys or values of
// another type than the queries' keep their precision.
bool attends_in_16_bits(tensor attention, const struct compile_options *options) {
    bool suits = suits_tensor_cores(attention, options) && head_of(attention) <= WIDEST_HEAD;
    bool reads_cache = attention->matmul.has_pages || has_few_queries(attention);
    for (int i = VALUES; i <= KEYS; i++) {
        tensor x = attention->operands[i];
        suits &= lies_in_16_bits(attention, x) || (x->type == attention->type && !reads_cache);
    }
    return suits;
}

void arrange_in_16_bits(tensor attention, const struct compile_options *options) {
    align_bias(attention, options);
    for (int i = QUERIES; i <= KEYS; i++)
        attention->operands[i] = in_aligned_rows(attention, attention->operands[i]);
}

// Under a precision of f16, a later pass may yet narrow the operands in memory. Few queries do not
// repay the splitting of their keys and values.
bool attends_in_f32(tensor attention, const struct compile_options *options) {
    struct attention it = attention_of(attention);
    return !suits_tensor_cores(attention, options) && attention->type == CLD_F32 &&
           it.keys->type == CLD_F32 && it.values->type == CLD_F32 &&
           has_aligned_rows(attention, 4) && !has_few_queries(attention);
}

// Whether the rows of the bias are aligned, and their last four elements within its memory.
static bool lies_in_fours(tensor bias) {
    struct layout layout;
    tensor memory = memory_of(bias, &layout);
    layout.shape.dims[COLUMN_AXIS] = ROUND_UP(layout.shape.dims[COLUMN_AXIS], 4);
    int64_t misfit = layout.offset;
    for (int i = 0; i < COLUMN_AXIS; i++)
        misfit |= layout.shape.dims[i] > 1 ? layout.strides[i] : 0;
    return layout.strides[COLUMN_AXIS] == 1 && misfit % 4 == 0 &&
           layout_fits(&layout, count_of(memory));
}

void align_bias(tensor attention, const struct compile_options *options) {
    (void)options;
    tensor bias = attention_of(attention).bias;
    if (!bias || !bias->constant || lies_in_fours(bias)) return;
    tensor distinct = without_repeats(bias);
    int64_t keys = size_of(distinct, COLUMN_AXIS);
    tensor padded = pad_axis(distinct, COLUMN_AXIS, 0, ROUND_UP(keys, 4) - keys, like(bias, 0));
    attention->operands[BIAS] =
        broadcast(slice(unary(COPY, padded), COLUMN_AXIS, 0, keys, 1), bias->shape);
}

void launch_flash_attention(struct writer *writer, const struct node *attention,
                            struct flash_tile tile) {
    tensor bias = attention_of(attention).bias;
    define_number(writer, "BIAS_IN_FOURS", bias && lies_in_fours(bias));
    define_number(writer, "BLOCK", tile.block);
    define_number(writer, "STAGES", tile.stages);
    pass_attention(writer, attention, ROUND_UP(features_of(attention), 16), tile.head);
    bool is_slow = !attention->matmul.kernel->on_tensor_cores;
    launch_bands(writer, attention,
                 (struct bands){16 * tile.warps, 32 * tile.warps, tile.head,
                                .longest_span = is_slow ? LONGEST_SPAN_IN_F32 : 0,
                                .joins_at_once = true});
}
