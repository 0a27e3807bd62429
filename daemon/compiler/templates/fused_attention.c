#include "daemon/compiler/templates/fused_attention.h"

#include <math.h>

#include "daemon/compiler/templates/packing.h"

int64_t features_of(const struct node *attention) {
    return size_of(attention->operands[QUERIES], COLUMN_AXIS);
}

int64_t head_of(const struct node *attention) {
    return MAX(features_of(attention), sizes_of(attention).columns);
}

// A short sequence that attends to itself takes the kernel of the longer ones.
bool has_few_queries(const struct node *attention) {
    struct product_sizes sizes = sizes_of(attention);
    return sizes.rows <= FEW_QUERIES && (sizes.rows == 1 || sizes.depth > sizes.rows);
}

bool has_aligned_rows(const struct node *attention, int64_t count) {
    bool aligned = true;
    for (int i = QUERIES; i <= KEYS; i++)
        aligned &= is_aligned(attention->operands[i], COLUMN_AXIS, count);
    return aligned;
}

// A launch counts each of its buffers as read whole, but pools are read only where the table leads.
static void discount_unread_pages(struct writer *writer, struct attention attention) {
    double share = (double)count_of(attention.pages) / (double)size_of(attention.keys, 0);
    tensor pools[] = {attention.keys, attention.values};
    for (size_t i = 0; i < LENGTH(pools); i++) {
        tensor memory = memory_of(pools[i], &(struct layout){0});
        double read = MIN(share, 1) * (double)count_of(without_repeats(pools[i]));
        writer->launch.bytes -=
            ((double)count_of(memory) - read) * (double)type_size(memory->stored);
    }
}

const char *pass_weight_factor(struct writer *writer, const struct node *attention) {
    int bits;
    frexp((double)attention->matmul.depth, &bits);
    return pass_scalar(writer, "weight_factor", CLD_F32, (union scalar){ldexp(1, -bits)});
}

void pass_attention(struct writer *writer, const struct node *attention, int64_t features,
                    int64_t head) {
    struct attention it = attention_of(attention);
    pass_operand(writer, "keys", it.keys);
    if (it.bias) pass_operand(writer, "bias", it.bias);
    if (it.ranges) pass_operand(writer, "ranges", it.ranges);
    if (it.pages) {
        pass_operand(writer, "pages", it.pages);
        pass_index(writer, "last_page", size_of(it.keys, 0) - 1);
        discount_unread_pages(writer, it);
    }
    pass_index(writer, "features", features_of(attention));
    pass_scalar(writer, "scale", CLD_F32, (union scalar){it.scale});
    define_number(writer, "BIASED", it.bias != NULL);
    define(writer, "HIGHEST_MASK",
           arena_format(&attention->graph->arena, "%.9ef", highest_mask(it)));
    bool has_small_values = memory_of(it.values, &(struct layout){0})->stored == CLD_F16;
    define(writer, "WEIGHT_FACTOR",
           has_small_values ? "1.0f" : pass_weight_factor(writer, attention));
    define_number(writer, "RANGED", it.ranges != NULL);
    define_number(writer, "PAGE", it.pages ? size_of(it.keys, ROW_AXIS) : 0);
    define_number(writer, "ZEROES_EMPTY_ROWS", it.zeroes_empty_rows);
    define_number(writer, "ZEROES_NANS", it.zeroes_nans);
    define_number(writer, "FEATURES", features);
    define_number(writer, "HEAD", head);
    // The product of queries and keys.
    struct product_sizes sizes = sizes_of(attention);
    sizes.columns = features_of(attention);
    writer->launch.flops += flops_of(sizes);
}

// Fewer keys than this are done sooner than their parts would be joined.
enum { LEAST_SPAN = 256 };

// Work-groups that count their arrivals must be in a launch that is never cut, and so no more than
// the compute units. Constants are computed beside the jobs, and may not use the jobs' counters.
static int64_t parts_of_band(const struct node *attention, struct bands bands, int64_t count,
                             const struct target *target) {
    enum { MOST_PARTS = 32, GROUPS_PER_UNIT = 4 };
    if (attention->constant) return 1;
    int64_t depth = attention->matmul.depth;
    int64_t groups = (int64_t)target->compute_units * (bands.joins_at_once ? 1 : GROUPS_PER_UNIT);
    int64_t parts = MAX(MIN(MIN(groups / count, CEIL_DIV(depth, LEAST_SPAN)), MOST_PARTS), 1);
    bool needs_more = parts > 1 && !bands.joins_at_once && bands.longest_span;
    return needs_more ? MAX(parts, CEIL_DIV(depth, bands.longest_span)) : parts;
}

void launch_bands(struct writer *writer, const struct node *attention, struct bands bands) {
    struct product_sizes sizes = sizes_of(attention);
    int64_t count = sizes.batches * CEIL_DIV(sizes.rows, bands.height);
    int64_t parts = parts_of_band(attention, bands, count, writer->planner->target);
    bool in_rounds = parts == 1 && bands.longest_span && sizes.depth > bands.longest_span;
    int64_t stored_parts = in_rounds ? 2 : parts;
    define_number(writer, "HEIGHT", bands.height);
    define_number(writer, "ITEMS", bands.items);
    define_number(writer, "SPLIT", parts > 1);
    define_number(writer, "LEAST_SPAN", LEAST_SPAN);
    define_number(writer, "LONGEST_SPAN", in_rounds ? bands.longest_span : 0);
    pass_index(writer, "batches", sizes.batches);
    pass_index(writer, "parts", stored_parts);
    writer->launch.groups = count * parts;
    writer->launch.group_size = bands.items;
    if (stored_parts == 1) return;

    int64_t floats = count * stored_parts * MIN(sizes.rows, bands.height) * (bands.head + 8);
    writer->wide |= floats > INT32_MAX;
    pass_scratch(writer, "partials", floats);
    if (in_rounds) writer->launch.rounds = CEIL_DIV(sizes.depth, bands.longest_span);
    else if (bands.joins_at_once) pass_counters(writer);
    else writer->launch.rounds = 2;
}
