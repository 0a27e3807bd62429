// Makes an int8 product (see ir/product.h) of each product whose operands are both dequantised.
//
// Scales and zero points move behind the product, where they fuse into its epilogue. With k for the
// depth, and sums that run over it:
//
//   sum((a - za) sa (b - zb) sb) = sa sb (sum(a b) - za sum(b) - zb (sum(a) - k za))
//
// The sums are always the last operand of a step, so the other sums are computed before them and
// fusion sees the steps as their epilogue.
#include "daemon/compiler/ir/quantized.h"
#include "daemon/compiler/passes/product_walk.h"

enum { SIGN_BIT = 0x80 };

// An operand's codes, and its zero point and scale without their repeats.
static bool find_operand(tensor x, axis_set depth, struct quantized *found) {
    if (!find_quantized(x, found)) return false;
    if (found->scale && !(found->scale = uniform_along(found->scale, depth))) return false;
    return !found->zero_point || (found->zero_point = uniform_along(found->zero_point, depth));
}

// Quantisers write a zero point for each column even where all are the same.
static tensor as_one_number(tensor zero_point) {
    tensor memory = memory_of(zero_point, &(struct layout){0});
    if (memory->primitive != WEIGHT && !memory->known) return zero_point;
    const void *bytes = memory->known ? (const void *)memory->known : memory->data.bytes;
    size_t size = memory->known ? sizeof *memory->known : 1;
    if (memcmp(bytes, (const char *)bytes + size, (count_of(memory) - 1) * size) != 0)
        return zero_point;
    return scalar(memory->graph, memory->type,
                  memory->known ? *memory->known : scalar_read(memory->type, bytes, 0));
}

// Turns u8 codes into i8 ones that are less by 128, or the other way round.
static tensor flip_sign(tensor codes) {
    tensor bytes = bitcast(without_repeats(codes), CLD_U8);
    bytes = binary(XOR, bytes, like(bytes, SIGN_BIT));
    return broadcast(bitcast(bytes, codes->type == CLD_U8 ? CLD_I8 : CLD_U8), codes->shape);
}

// Brings the codes to `type`, and drops a zero point that is known to be 0.
static void normalize(struct quantized *x, cld_type type) {
    x->zero_point = x->zero_point ? as_one_number(x->zero_point) : like(x->codes, 0);
    if (x->codes->type != type) {
        x->codes = flip_sign(x->codes);
        x->zero_point = flip_sign(x->zero_point);
    }
    const union scalar *known = scalar_of(x->zero_point);
    if (known && !known->whole) x->zero_point = NULL;
}

static bool reaches_padding(const struct sliding_window *window, tensor image, int64_t *before,
                            int64_t *after) {
    bool reaches = false;
    for (int i = 0, axis = IMAGE_Y; i < 2; i++, axis++) {
        int64_t last = (window->positions[i] - 1) * window->strides[i] +
                       (window->kernel[i] - 1) * window->dilations[i];
        before[axis] = window->before[i];
        after[axis] = MAX(last + 1 - before[axis] - size_of(image, axis), 0);
        reaches |= before[axis] || after[axis];
    }
    return reaches;
}

// The padding stands for a real 0, and so must hold the zero point. One that only the device knows
// is written round a copy of the image.
static const struct sliding_window *pad_with_zero_point(const struct sliding_window *given,
                                                        struct quantized *image) {
    struct graph *graph = image->codes->graph;
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    if (!image->zero_point || !reaches_padding(given, image->codes, before, after)) return given;
    struct sliding_window *window = arena_duplicate(&graph->arena, given, sizeof *given);
    const union scalar *known = scalar_of(image->zero_point);
    if (known) {
        window->filler = (int)known->whole;
        return window;
    }
    tensor differences = binary(XOR, image->codes, image->zero_point);
    image->codes =
        binary(XOR, pad(differences, before, after, like(differences, 0)), image->zero_point);
    window->before[0] = window->before[1] = 0;
    return window;
}

// From a value for each image to a value for each row of the product.
static tensor for_each_window(tensor values, const struct sliding_window *window) {
    if (!values || count_of(values) == 1 || size_of(values, 1) == 1) return values;
    struct shape shape = values->shape;
    shape.dims[ROW_AXIS] = window->positions[0] * window->positions[1];
    return unsqueeze(merge_axes(broadcast(values, shape), 1, COLUMN_AXIS), AXES(1, ROW_AXIS));
}

static tensor int8_product(tensor original, tensor a, tensor b,
                           const struct sliding_window *window) {
    struct node draft = {.primitive = MATMUL,
                         CLD_I32,
                         .shape = original->shape,
                         OPERANDS(a, b),
                         .matmul = {original->matmul.depth, window}};
    draft.shape.dims[COLUMN_AXIS] = size_of(b, COLUMN_AXIS);
    return graph_add(original->graph, &draft);
}

static tensor sums_along(tensor codes, int axis) {
    return reduce(ADD, cast(distinct_matrices(codes), CLD_I32), AXIS(axis));
}

// The sums of a's rows. Those of windows are a convolution by ones.
static tensor row_sums(tensor product, tensor a, const struct sliding_window *window) {
    if (!window) return sums_along(a, COLUMN_AXIS);
    struct shape shape = product->operands[1]->shape;
    if (form_of(product) == FORM_CONVOLUTION) shape.dims[COLUMN_AXIS] = 1;
    return int8_product(product, a, broadcast(number(a->graph, CLD_I8, 1), shape), window);
}

// The exact sums of (a - za) (b - zb).
static tensor centered_sums(tensor product, struct quantized a, struct quantized b,
                            const struct sliding_window *window) {
    tensor sums = int8_product(product, a.codes, b.codes, window);
    tensor za = a.zero_point ? cast(a.zero_point, CLD_I32) : NULL;
    if (za) sums = add(multiply(unary(NEGATE, za), sums_along(b.codes, ROW_AXIS)), sums);
    if (!b.zero_point) return sums;
    tensor rows = row_sums(product, a.codes, window);
    if (za) rows = subtract(rows, times(za, (double)product->matmul.depth));
    return add(multiply(unary(NEGATE, cast(b.zero_point, CLD_I32)), rows), sums);
}

static tensor scaled(tensor sums, tensor first, tensor second) {
    sums = cast(sums, CLD_F32);
    if (first && second) return multiply(multiply(widen(first), widen(second)), sums);
    return first || second ? multiply(widen(first ? first : second), sums) : sums;
}

// Attention would spend more on transposing and summing its operands than it would save, and narrow
// groups of a convolution would leave a GPU's tiles nearly empty.
static bool may_gain(tensor product, const struct target *target) {
    enum { NARROW_GROUP = 8 };
    if (product->matmul.depth > DEEPEST_INT8 || is_filter_gradient(product)) return false;
    if (!type_is_float(product->type) || batch_count(product) == 1) return true;
    if (!product->matmul.window) return product->operands[1]->constant;
    return is_cpu(target) || size_of(product, COLUMN_AXIS) > NARROW_GROUP;
}

static bool make_int8(tensor product, const struct compile_options *options) {
    const struct sliding_window *window = product->matmul.window;
    struct quantized a, b;
    if (!may_gain(product, options->target) ||
        !find_operand(product->operands[0], AXES(window ? IMAGE_Y : COLUMN_AXIS, PRODUCT_RANK),
                      &a) ||
        !find_operand(product->operands[1], AXIS(ROW_AXIS), &b))
        return false;
    normalize(&a, has_features(options->target, FEATURE_VNNI) ? CLD_U8 : a.codes->type);
    normalize(&b, CLD_I8);
    if (window) {
        window = pad_with_zero_point(window, &a);
        a.zero_point = for_each_window(a.zero_point, window);
        a.scale = for_each_window(a.scale, window);
    }
    tensor sums = centered_sums(product, a, b, window);
    replace_node(product, type_is_float(product->type)
                              ? cast(scaled(sums, a.scale, b.scale), product->type)
                              : sums);
    return true;
}

bool make_int8_products(struct compilation *compilation) {
    return rewrite_products(compilation, make_int8);
}
