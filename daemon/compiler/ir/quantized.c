#include "daemon/compiler/ir/quantized.h"

#include <math.h>

enum { MOST_STEPS = 16 }; // From a tensor back to its codes.

static bool match(tensor x, struct quantized *found, int steps);

static bool match_view(tensor x, struct quantized *found, int steps) {
    if (!match(x->operands[0], found, steps)) return false;
    tensor *parts[] = {&found->codes, &found->zero_point, &found->scale};
    for (size_t i = 0; i < LENGTH(parts); i++)
        if (*parts[i]) *parts[i] = view(*parts[i], *x->layout);
    return true;
}

// The builder folds the cast of a known zero point away, so such a one is a number of a wider type.
static tensor as_codes(tensor x, cld_type type, int steps) {
    const union scalar *known = scalar_of(x);
    if (!known) {
        struct quantized found;
        bool is_plain = match(x, &found, steps) && !found.zero_point && !found.scale;
        return is_plain && found.codes->type == type ? found.codes : NULL;
    }
    double value = type_is_float(x->type) ? known->real : (double)known->whole;
    bool fits = value == rint(value) && value >= (double)scalar_lowest(type).whole &&
                value <= (double)scalar_highest(type).whole;
    return fits ? broadcast(number(x->graph, type, value), x->shape) : NULL;
}

static bool match(tensor x, struct quantized *found, int steps) {
    *found = (struct quantized){x};
    if (is_int8(x->type)) return true;
    if (!steps-- || (x->type != CLD_I32 && type_widened(x->type) != CLD_F32)) return false;
    switch (x->primitive) {
    case VIEW: return match_view(x, found, steps);
    case CAST:
        return match(x->operands[0], found, steps) && (!found->scale || type_is_float(x->type));
    case SUBTRACT:
        if (!match(x->operands[0], found, steps) || found->zero_point || found->scale) return false;
        found->zero_point = as_codes(x->operands[1], found->codes->type, MIN(steps, 4));
        return found->zero_point;
    case MULTIPLY:
        if (!type_is_float(x->type) || !match(x->operands[0], found, steps) || found->scale)
            return false;
        found->scale = x->operands[1];
        return true;
    default: return false;
    }
}

bool find_quantized(tensor x, struct quantized *found) {
    return !is_int8(x->type) && match(x, found, MOST_STEPS);
}

static int64_t whole_or_0(const struct node *x) { return scalar_of(x) ? scalar_of(x)->whole : 0; }

// `decode` masks a code, and extends a signed one as (code ^ sign) - sign.
int bits_in_use(tensor x) {
    bool is_signed = x->type == CLD_I8;
    x = memory_of(x, &(struct layout){0});
    if (scalar_of(x)) {
        int64_t reach = is_signed ? 2 * MAX(x->known->whole, ~x->known->whole) : x->known->whole;
        return reach < 4 ? 2 : reach < 16 ? 4 : 8;
    }
    int64_t sign = 0;
    if (is_signed) {
        if (x->primitive != SUBTRACT) return 8;
        tensor flipped = x->operands[0];
        sign = whole_or_0(x->operands[1]);
        if (flipped->primitive != XOR || whole_or_0(flipped->operands[1]) != sign ||
            flipped->operands[0]->primitive != CAST)
            return 8;
        x = flipped->operands[0]->operands[0];
    }
    int64_t mask = x->primitive == AND ? whole_or_0(x->operands[1]) : 0;
    if (is_signed && mask != 2 * sign - 1) return 8;
    return mask == 3 ? 2 : mask == 15 ? 4 : 8;
}

// Makes a dimension of `walk` two, both of which are among `axes` if it was.
static void split_dim(struct layout *walk, axis_set *axes, int axis, int64_t inner) {
    for (int i = walk->shape.rank++; i > axis; i--) {
        walk->shape.dims[i] = walk->shape.dims[i - 1];
        walk->strides[i] = walk->strides[i - 1];
    }
    walk->shape.dims[axis] /= inner;
    walk->strides[axis] *= inner;
    walk->shape.dims[axis + 1] = inner;
    *axes = (*axes & AXES(0, axis + 1)) | (*axes & ~AXES(0, axis)) << 1;
}

// A batch of jobs has a scale for each, and its rows are then a view of a view, which no strides
// express until the rows are split into the jobs again.
static bool repeats_along(tensor x, axis_set axes) {
    struct layout walk = layout_dense(&x->shape);
    while (x->primitive == VIEW) {
        int axis;
        int64_t inner;
        if (layout_compose(&walk, x->layout, &walk)) x = x->operands[0];
        else if (walk.shape.rank < MAX_RANK && layout_find_split(&walk, x->layout, &axis, &inner))
            split_dim(&walk, &axes, axis, inner);
        else break;
    }
    for (int i = 0; i < walk.shape.rank; i++)
        if (axes & AXIS(i) && walk.shape.dims[i] > 1 && walk.strides[i]) return false;
    return true;
}

tensor uniform_along(tensor x, axis_set axes) {
    if (!repeats_along(x, axes)) return NULL;
    for (int i = 0; i < rank_of(x); i++)
        if (axes & AXIS(i)) x = slice(x, i, 0, 1, 1);
    return without_repeats(x);
}
