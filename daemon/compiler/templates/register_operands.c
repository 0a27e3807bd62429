#include "daemon/compiler/templates/register_operands.h"

#include "daemon/compiler/templates/packing.h"

bool suits_register_operands(tensor product, const struct compile_options *options) {
    tensor b = product->operands[1];
    return suits_tensor_cores(product, options) && !is_filter_gradient(product) &&
           (b->constant || product->matmul.window || is_aligned(b, ROW_AXIS, ELEMENTS_PER_COPY));
}

void arrange_register_operands(tensor product, const struct compile_options *options) {
    (void)options;
    narrow_in_place(product, product->operands[0], COLUMN_AXIS);
    product->operands[1] = in_aligned_rows(product, transpose(product->operands[1]));
}

bool gathers_left_operand(const struct node *product) {
    tensor a = product->operands[0];
    return !is_aligned(a, COLUMN_AXIS, ELEMENTS_PER_COPY) ||
           type_size(memory_of(a, &(struct layout){0})->stored) != 2;
}

static void pass_inverse(struct writer *writer, const char *name, int64_t divisor) {
    pass_scalar(writer, name, CLD_U32, (union scalar){.whole = (INT64_C(1) << 31) / divisor + 1});
}

void define_register_operands(struct writer *writer, const struct node *product) {
    struct product_sizes sizes = sizes_of(product);
    bool gathers = gathers_left_operand(product);
    define_operand_type(writer, product);
    define_number(writer, "GATHERS", gathers);
    pass_index(writer, "batches", sizes.batches);
    if (product->matmul.window) {
        pass_inverse(writer, "channels_inverse", size_of(product->operands[0], COLUMN_AXIS));
        pass_inverse(writer, "window_width_inverse", product->matmul.window->kernel[1]);
    }
    writer->launch.slow_flops += flops_of(sizes) * (gathers ? 2 : 0.25);
}
