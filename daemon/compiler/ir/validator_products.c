// The invariants of matrix products.
#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/validator.h"

static int64_t rows_of(const struct node *x) { return x->shape.dims[ROW_AXIS]; }
static int64_t columns_of(const struct node *x) { return x->shape.dims[COLUMN_AXIS]; }

// The depth that the operands hold, which for a product in parts is that of all its parts.
static int64_t full_depth(const struct node *product) {
    return product->matmul.whole_depth ? product->matmul.whole_depth : product->matmul.depth;
}

static const char *check_batches(const struct node *product) {
    int64_t whole = product->matmul.whole_depth;
    REQUIRE(!whole || batch_count(product) == CEIL_DIV(whole, product->matmul.depth),
            "its parts do not cover its depth");
    for (int i = 0; i < 2; i++) {
        const struct node *x = product->operands[i];
        // An image keeps its own batch and its height where a matrix has its last two batch axes.
        int axes = i == 0 && product->matmul.window ? 1 : BATCH_AXES;
        for (int axis = 0; axis < axes; axis++)
            REQUIRE(x->shape.dims[axis] == (whole ? 1 : product->shape.dims[axis]),
                    "an operand has other batches");
    }
    return NULL;
}

static const char *check_window(const struct node *product) {
    const struct sliding_window *window = product->matmul.window;
    const struct node *image = product->operands[0];
    for (int i = 0; i < 2; i++)
        REQUIRE(window->kernel[i] > 0 && window->strides[i] > 0 && window->dilations[i] > 0 &&
                    window->positions[i] > 0,
                "its window has a size or a step that is not positive");
    REQUIRE(!window->depthwise || columns_of(image) == columns_of(product),
            "it is depthwise, yet its columns are not the image's channels");
    int64_t windows = image->shape.dims[1] * window->positions[0] * window->positions[1];
    int64_t taps =
        window->kernel[0] * window->kernel[1] * (window->depthwise ? 1 : columns_of(image));
    REQUIRE(rows_of(product) == (window->filter_gradient ? taps : windows) &&
                full_depth(product) == (window->filter_gradient ? windows : taps),
            "its rows and its depth are not the image's windows and their taps");
    return NULL;
}

// A template may have narrowed, padded, transposed or packed the operands, or added more. Whatever
// it did, the right operand must still hold an element for each depth and column.
static const char *check_arranged_operands(const struct node *product) {
    const struct node *b = product->operands[1];
    if (b->primitive == PACK_BLOCKS)
        return b->blocks->lines == columns_of(product) && b->blocks->depth == full_depth(product)
                   ? NULL
                   : "its quantised operand has other columns or another depth";
    REQUIRE(rows_of(b) * columns_of(b) / columns_of(product) >= full_depth(product),
            "its right operand is too small");
    return NULL;
}

static const char *check_plain_operands(const struct node *product) {
    const struct node *a = product->operands[0], *b = product->operands[1];
    REQUIRE(product->operand_count == 2 && !product->matmul.tile && !product->matmul.whole_depth,
            "it has further operands, a tile or parts, but no template");
    REQUIRE(is_int8_product(product) ? a->type == CLD_U8 || a->type == CLD_I8
                                     : a->type == product->type && b->type == product->type,
            "an operand has another type");
    REQUIRE(rows_of(b) == product->matmul.depth &&
                (product->matmul.window || columns_of(a) == product->matmul.depth),
            "an operand has another depth");
    REQUIRE(columns_of(b) == columns_of(product), "its right operand has other columns");
    return NULL;
}

const char *check_product(const struct node *product) {
    REQUIRE(product->operand_count >= 2, "it has the wrong number of operands");
    REQUIRE(product->shape.rank == PRODUCT_RANK &&
                product->operands[0]->shape.rank == PRODUCT_RANK &&
                product->operands[1]->shape.rank == PRODUCT_RANK,
            "it or an operand does not have five axes");
    REQUIRE(product->type != CLD_BOOL, "it is not defined on bool");
    REQUIRE(product->matmul.depth > 0 && count_of(product), "it is empty");
    REQUIRE(product->matmul.window || rows_of(product->operands[0]) == rows_of(product),
            "its left operand has other rows");
    const char *rule = check_batches(product);
    if (!rule && product->matmul.window) rule = check_window(product);
    if (rule) return rule;
    return product->matmul.kernel ? check_arranged_operands(product)
                                  : check_plain_operands(product);
}
