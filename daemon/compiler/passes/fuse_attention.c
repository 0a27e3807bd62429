// Recognises attention in its spelled-out form, softmax(scale * queries * keys + bias) * values,
// and makes it the primitive if a template takes that.
#include <float.h>
#include <math.h>

#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/passes/product_walk.h"

enum { MOST_STEPS = 8 };

static bool is_number(tensor x, double *number) {
    const union scalar *found = type_is_float(x->type) ? scalar_of(x) : NULL;
    if (found) *number = found->real;
    return found;
}

// where(isnan(p), 0, p), which PyTorch's exporter puts after every softmax.
static bool replaces_nan(tensor x) {
    double filler;
    if (x->primitive != WHERE || !is_number(x->operands[1], &filler) || filler != 0) return false;
    tensor test = x->operands[0], p = x->operands[2];
    if (test->primitive != XOR) return false;
    const union scalar *flip = scalar_of(test->operands[1]);
    test = test->operands[0];
    return flip && flip->whole && test->primitive == EQUAL && test->operands[0] == p &&
           test->operands[1] == p;
}

// Takes a constant factor off x, if it has one.
static bool take_factor(tensor *x, double *scale) {
    enum primitive primitive = (*x)->primitive;
    for (int side = 0; side < 2 && (primitive == MULTIPLY || primitive == DIVIDE); side++) {
        double number;
        if ((primitive == DIVIDE && side == 0) || !is_number((*x)->operands[side], &number))
            continue;
        *scale = primitive == DIVIDE ? *scale / number : *scale * number;
        *x = (*x)->operands[!side];
        return true;
    }
    return false;
}

static tensor without_factors(tensor operand, double *scale, int steps) {
    struct layout layout;
    tensor memory = memory_of(operand, &layout);
    return steps && take_factor(&memory, scale)
               ? without_factors(view(memory, layout), scale, steps - 1)
               : operand;
}

// Exporters of 16-bit models cast the scores to f32 for the softmax, and its result back.
static bool is_precision_cast(tensor x) {
    return x->primitive == CAST && type_widened(x->operands[0]->type) == type_widened(x->type);
}

static tensor under_casts(tensor x) {
    for (x = under_reshapes(x); is_precision_cast(x);) x = under_reshapes(x->operands[0]);
    return x;
}

static bool leads_to_product(tensor x, int steps) {
    x = under_reshapes(x);
    if (x->primitive == MATMUL) return true;
    for (size_t i = 0; steps && is_elementwise(x->primitive) && i < x->operand_count; i++)
        if (leads_to_product(x->operands[i], steps - 1)) return true;
    return false;
}

// What is done to the scores: `operand` is added to them, or is a mask that replaces some by
// `filler`. It has their elements, in any shape. The steps that follow multiply the outcome by
// `factor`.
struct bias_step {
    tensor operand, filler;
    bool hides_where_true;
    double factor;
};

// Outermost first.
struct bias_steps {
    struct bias_step items[MOST_STEPS];
    int count;
    bool is_exclusive; // A step is right only if there is no other.
    bool is_mask;      // See bias_is_mask in struct attention.
};

// A filler above MASKING can replace scores only if the bias does nothing else, and its keys are
// not skipped, as other scores may be lower still. No score in f16 is below the lowest f16, though.
// That filler is lowered, unless the factor that follows brings it near to the other scores.
static bool add_mask(struct bias_steps *bias, tensor x, int kept, double filler, double factor) {
    enum { LOWEST_F16 = -65504, HIGHEST_HIDDEN = -1000 };
    double scaled = filler * factor;
    if (!(filler < 0 && scaled <= -FLT_MIN)) return false;
    if (scaled > MASKING) {
        bias->is_exclusive = true;
        if (x->type == CLD_F16 && filler <= LOWEST_F16 && scaled <= HIGHEST_HIDDEN)
            scaled = 1e5 * MASKING;
        else bias->is_mask = true;
    }
    bias->items[bias->count++] = (struct bias_step){
        x->operands[0], number(x->graph, type_widened(x->type), scaled), kept, factor};
    return true;
}

// Takes the outermost scale, bias or mask off the scores x.
static bool take_step(tensor *x, double *scale, struct bias_steps *bias) {
    tensor *operands = (*x)->operands;
    if (take_factor(x, scale)) return true;
    for (int side = 0; side < 2; side++) {
        double filler;
        if ((*x)->primitive == ADD && leads_to_product(operands[side], MOST_STEPS)) {
            bias->items[bias->count++] = (struct bias_step){operands[!side], .factor = *scale};
            *x = operands[side];
            return true;
        }
        if ((*x)->primitive == WHERE && is_number(operands[2 - side], &filler) &&
            add_mask(bias, *x, side, filler, *scale)) {
            *x = operands[1 + side];
            return true;
        }
    }
    return false;
}

static tensor under_views_and_casts(tensor x) {
    struct layout layout;
    for (x = memory_of(x, &layout); is_precision_cast(x);) x = memory_of(x->operands[0], &layout);
    return x;
}

// Whether x is a tensor divided by its own Euclidean norm, which may be clipped.
static bool is_normalized(tensor x) {
    x = under_views_and_casts(x);
    if (x->primitive != DIVIDE) return false;
    tensor norm = under_views_and_casts(x->operands[1]);
    while (norm->primitive == MAXIMUM || norm->primitive == MINIMUM)
        norm = under_views_and_casts(norm->operands[0]);
    if (norm->primitive != SQRT) return false;
    tensor sum = under_views_and_casts(norm->operands[0]);
    if (sum->primitive != REDUCE) return false;
    tensor squares = under_views_and_casts(sum->operands[0]);
    return squares->primitive == MULTIPLY && squares->operands[0] == squares->operands[1] &&
           under_views_and_casts(squares->operands[0]) == under_views_and_casts(x->operands[0]);
}

// Cosine attention multiplies its scores x by a factor for each head. This takes it off x and
// returns it, or NULL. It can move to the queries, which are at most 1 and so cannot overflow.
static tensor take_cosine_factor(tensor *x, struct shape scores) {
    for (int side = 0; side < 2 && (*x)->primitive == MULTIPLY; side++) {
        tensor product = under_reshapes((*x)->operands[side]);
        if (product->primitive != MATMUL || !is_normalized(product->operands[0])) continue;
        tensor factor = without_repeats(reshape((*x)->operands[!side], scores));
        if (size_of(factor, -1) > 1) continue;
        *x = product;
        return factor;
    }
    return NULL;
}

// x with the batch axes of `model`.
static tensor regrouped(const struct shape *model, tensor x) {
    struct shape shape = *model;
    for (int i = ROW_AXIS; i < PRODUCT_RANK; i++) shape.dims[i] = size_of(x, i);
    return reshape(x, shape);
}

// Where one batch axis of x merges two that strides cannot, as for repeated heads of keys, x would
// be copied with all its repeats. So this cuts that axis of the scores in two, if there is room.
static void split_batches_for(tensor x, struct shape *scores) {
    struct layout layout;
    tensor memory = memory_of(regrouped(scores, x), &layout);
    int axis, spare = 0;
    int64_t inner;
    while (spare < BATCH_AXES && scores->dims[spare] > 1) spare++;
    if (spare == BATCH_AXES || memory->primitive != VIEW ||
        !layout_find_split(&layout, memory->layout, &axis, &inner) || axis >= BATCH_AXES)
        return;
    for (int from = 0, to = 0; from < BATCH_AXES; from++) {
        if (from != spare)
            scores->dims[to++] = layout.shape.dims[from] / (from == axis ? inner : 1);
        if (from == axis) scores->dims[to++] = inner;
    }
}

// The steps, done to scores of 0, and without the axes that repeat. NULL if there are none.
static tensor bias_of(const struct bias_steps *steps, struct shape scores) {
    tensor bias = NULL;
    for (int i = steps->count; i--;) {
        const struct bias_step *step = &steps->items[i];
        tensor operand = without_repeats(reshape(step->operand, scores));
        if (step->filler) {
            tensor choices[] = {bias ? widen(bias) : like(step->filler, 0), step->filler};
            bias =
                where(operand, choices[step->hides_where_true], choices[!step->hides_where_true]);
            continue;
        }
        if (step->factor != 1) operand = times(widen(operand), step->factor);
        bias = bias ? add(widen(bias), widen(operand)) : operand;
    }
    return bias;
}

// The softmax that x is, or NULL.
static tensor softmax_under(tensor x, struct attention *found) {
    for (x = under_reshapes(x); !x->softmax.scores; x = under_reshapes(x)) {
        if (replaces_nan(x)) found->zeroes_nans = true, x = x->operands[2];
        else if (is_precision_cast(x)) x = x->operands[0];
        else return NULL;
    }
    found->zeroes_empty_rows = x->softmax.zeroes_empty_rows;
    return x;
}

// Whether `product` is the weights times the values. The search may add nodes, but changes none.
static bool find_attention(tensor product, struct attention *found) {
    *found = (struct attention){.scale = 1};
    tensor x = softmax_under(product->operands[0], found);
    if (product->matmul.window || !x || size_of(x, -1) != product->matmul.depth) return false;

    struct shape scores = product->operands[0]->shape;
    struct bias_steps bias = {0};
    x = under_casts(x->softmax.scores);
    for (int step = 0; step < MOST_STEPS && take_step(&x, &found->scale, &bias); step++)
        x = under_casts(x);
    tensor factor = take_cosine_factor(&x, scores);
    if (x->primitive != MATMUL || x->matmul.window || !shape_equal(&x->shape, &scores) ||
        x->type != product->type || x->operands[0]->type != x->type ||
        x->operands[1]->type != x->type || product->operands[1]->type != x->type)
        return false;

    if (bias.is_exclusive && bias.count > 1) return false;

    tensor queries = without_factors(x->operands[0], &found->scale, MOST_STEPS);
    if (factor) queries = multiply(queries, factor);
    tensor keys = transpose(without_factors(x->operands[1], &found->scale, MOST_STEPS));
    split_batches_for(keys, &scores);
    for (int i = 0; i < bias.count; i++)
        split_batches_for(reshape(bias.items[i].operand, scores), &scores);
    found->queries = regrouped(&scores, queries);
    found->keys = regrouped(&scores, keys);
    found->values = regrouped(&scores, product->operands[1]);
    found->bias = bias_of(&bias, scores);
    found->bias_is_mask = bias.is_mask;
    return isfinite(found->scale);
}

static bool fuse_if_attention(tensor product, const struct compile_options *options) {
    struct attention found;
    if (!find_attention(product, &found)) return false;
    tensor fused = attend(found);
    if (!find_template(under_reshapes(fused), options)) return false;
    replace_node(product, fused);
    return true;
}

bool fuse_attention(struct compilation *compilation) {
    return rewrite_products(compilation, fuse_if_attention);
}
