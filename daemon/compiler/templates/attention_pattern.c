#include "daemon/compiler/templates/attention_pattern.h"

#include <math.h>

// Adding a number this low to a score gives that number, so such a mask can become a bias.
#define MASKING (-1e30)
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

static tensor without_factor(tensor operand, double *scale) {
    struct layout layout;
    tensor memory = memory_of(operand, &layout);
    return take_factor(&memory, scale) ? view(memory, layout) : operand;
}

static bool leads_to_product(tensor x, int steps) {
    x = under_reshapes(x);
    if (x->primitive == MATMUL) return true;
    for (size_t i = 0; steps && is_elementwise(x->primitive) && i < x->operand_count; i++)
        if (leads_to_product(x->operands[i], steps - 1)) return true;
    return false;
}

// Adds a term to the bias. The sum is computed without the axes that repeat, and broadcast again.
static void add_bias(struct attention *found, tensor term, struct shape scores) {
    term = without_repeats(reshape(term, scores));
    if (found->scale != 1) term = times(term, found->scale);
    found->bias = broadcast(found->bias ? add(without_repeats(found->bias), term) : term, scores);
}

// Takes the outermost scale, bias or mask off the scores x, and notes it in `found`.
static bool take_step(tensor *x, struct attention *found, struct shape scores) {
    tensor *operands = (*x)->operands;
    if (take_factor(x, &found->scale)) return true;
    for (int side = 0; side < 2; side++) {
        double filler;
        if ((*x)->primitive == ADD && leads_to_product(operands[side], MOST_STEPS)) {
            add_bias(found, operands[!side], scores);
            *x = operands[side];
            return true;
        }
        if ((*x)->primitive == WHERE && is_number(operands[2 - side], &filler) &&
            filler <= MASKING) {
            tensor choices[] = {like(*x, 0), like(*x, filler)};
            tensor mask = where(without_repeats(operands[0]), choices[side], choices[!side]);
            add_bias(found, broadcast(mask, (*x)->shape), scores);
            *x = operands[1 + side];
            return true;
        }
    }
    return false;
}

bool find_attention(tensor product, struct attention *found) {
    struct shape scores = product->operands[0]->shape;
    tensor x = under_reshapes(product->operands[0]);
    *found = (struct attention){.scale = 1, .zeroes_empty_rows = replaces_nan(x)};
    if (found->zeroes_empty_rows) x = x->operands[2];
    if (product->matmul.window || !x->softmax.scores || size_of(x, -1) != product->matmul.depth)
        return false;
    found->zeroes_empty_rows |= x->softmax.zeroes_empty_rows;

    x = under_reshapes(x->softmax.scores);
    for (int step = 0; step < MOST_STEPS && take_step(&x, found, scores); step++)
        x = under_reshapes(x);
    if (x->primitive != MATMUL || x->matmul.window || x->matmul.kernel ||
        !shape_equal(&x->shape, &scores) || x->type != product->type)
        return false;
    found->queries = without_factor(x->operands[0], &found->scale);
    found->keys = transpose(without_factor(x->operands[1], &found->scale));
    return isfinite(found->scale);
}
