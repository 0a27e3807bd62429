#include "daemon/compiler/templates/tensor_cores.h"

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

bool narrow_in_place(tensor product, tensor x, int along) {
    cld_type type = operand_type(product);
    tensor memory = memory_of(x, &(struct layout){0});
    bool computed = memory->primitive >= COPY && memory->primitive <= MATMUL && !memory->is_result;
    if (!is_aligned(x, along, ELEMENTS_PER_COPY) || (memory->stored != type && !computed))
        return false;
    memory->stored = type;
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

void define_operand_type(struct writer *writer, const struct node *product) {
    const char *name = type_name(operand_type(product));
    if (is_int8_product(product)) {
        define_number(writer, "INT8", 1);
        name = product->operands[0]->type == CLD_U8 ? "u8" : "s8";
    }
    define(writer, "OPERAND", format(writer, "\"%s\"", name));
}
