#include "daemon/compiler/templates/tensor_cores.h"

#include "daemon/compiler/codegen/expression_cost.h"
#include "daemon/compiler/templates/packing.h"

bool suits_16_bits(tensor product, const struct compile_options *options) {
    bool narrowed = product->type == CLD_F32 && options->precision == CLD_PRECISION_F16;
    return narrowed || type_widened(product->type) != product->type;
}

bool suits_tensor_cores(tensor product, const struct compile_options *options) {
    return has_features(options->target, TENSOR_CORE_FEATURES) && suits_16_bits(product, options);
}

static cld_type operand_type(const struct node *product) {
    return product->type == CLD_BF16 ? CLD_BF16 : CLD_F16;
}

static bool is_computed(const struct node *node) {
    return node->primitive >= COPY && node->primitive <= MATMUL && !node->is_result;
}

// The computed tensor whose elements `node` only moves about, as a roll does, or NULL.
static tensor moved_by(const struct node *node) {
    if (node->primitive != COPY && node->primitive != VIEW && node->primitive != GATHER)
        return NULL;
    tensor source = node->operands[0];
    return is_computed(source) && !source->constant && count_of(source) == count_of(node) ? source
                                                                                          : NULL;
}

bool narrow_in_place(tensor product, tensor x, int along) {
    cld_type type = operand_type(product);
    tensor memory = memory_of(x, &(struct layout){0});
    if (!is_aligned(x, along, ELEMENTS_PER_COPY) ||
        (memory->stored != type && !is_computed(memory)))
        return false;
    for (; memory; memory = moved_by(memory)) memory->stored = type;
    return true;
}

tensor in_aligned_rows(tensor product, tensor x) {
    if (narrow_in_place(product, x, COLUMN_AXIS)) return x;
    return packed(x, operand_type(product), 0, size_of(x, ROW_AXIS),
                  ROUND_UP(size_of(x, COLUMN_AXIS), ELEMENTS_PER_COPY));
}

void orient_for_tensor_cores(tensor product) {
    if (product->matmul.window) align_channels(product, ELEMENTS_PER_COPY);
    product->operands[1] = transpose(product->operands[1]);
}

void arrange_in_aligned_rows(tensor product, const struct compile_options *options) {
    (void)options;
    orient_for_tensor_cores(product);
    for (int i = 0; i < 2; i++)
        product->operands[i] = in_aligned_rows(product, product->operands[i]);
}

// Only light work does: a few loads along the rows, and quick arithmetic.
bool repays_repeating(const struct group *producer, const struct node *product, int width) {
    enum { MOST_REPEATS = 3, MOST_LOADS = 4 };
    int loads = 0, last = producer->domain.rank - 1;
    for (size_t i = 0; i < producer->terms.count; i++) {
        if (may_be_slow(producer->terms.items[i], last)) return false;
        loads += producer->terms.items[i]->kind == TERM_LOAD;
    }
    return !producer->reduces && loads <= MOST_LOADS &&
           product->shape.dims[COLUMN_AXIS] <= (int64_t)MOST_REPEATS * width;
}

void define_operand_type(struct writer *writer, const struct node *product) {
    const char *name = type_name(operand_type(product));
    if (is_int8_product(product)) {
        define_number(writer, "INT8", 1);
        name = product->operands[0]->type == CLD_U8 ? "u8" : "s8";
    }
    define(writer, "OPERAND", format(writer, "\"%s\"", name));
}
