#include "daemon/compiler/templates/flash_attention.h"

#include "daemon/compiler/templates/packing.h"

static bool lies_in_16_bits(tensor attention, tensor x) {
    cld_type type = attention->type == CLD_BF16 ? CLD_BF16 : CLD_F16;
    return memory_of(x, &(struct layout){0})->stored == type &&
           is_aligned(x, COLUMN_AXIS, ELEMENTS_PER_COPY);
}

// Packing a cache of keys and values would take longer than attending to it.
bool attends_in_16_bits(tensor attention, const struct compile_options *options) {
    struct attention it = attention_of(attention);
    if (!suits_tensor_cores(attention, options) || head_of(attention) > WIDEST_HEAD) return false;
    return (lies_in_16_bits(attention, it.keys) && lies_in_16_bits(attention, it.values)) ||
           !(it.pages || has_few_queries(attention));
}

void arrange_in_16_bits(tensor attention, const struct compile_options *options) {
    (void)options;
    for (int i = QUERIES; i <= KEYS; i++)
        attention->operands[i] = in_aligned_rows(attention, attention->operands[i]);
}

void launch_flash_attention(struct writer *writer, const struct node *attention,
                            struct flash_tile tile) {
    define_operand_type(writer, attention);
    define_number(writer, "BLOCK", tile.block);
    define_number(writer, "STAGES", tile.stages);
    pass_attention(writer, attention, ROUND_UP(features_of(attention), 16), tile.head);
    launch_bands(
        writer, attention,
        (struct bands){16 * tile.warps, 32 * tile.warps, tile.head, .joins_at_once = true});
}
