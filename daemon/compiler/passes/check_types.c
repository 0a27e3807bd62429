// Refuses a graph that computes in a type that the device lacks. An f64 input or constant that is
// only cast to f32 needs no f64: its bits are rounded as integers.
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/passes/pipeline.h"

enum { F64_FRACTION_BITS = 52, F32_FRACTION_BITS = 23, BIAS_DIFFERENCE = 1023 - 127 };
enum { MOST_VIEWS = 16 };

static tensor word(tensor like, int64_t value) {
    return scalar(like->graph, CLD_U64, (union scalar){.whole = value});
}

// x / 2^count, rounded to the nearest integer, and halves to the even one.
static tensor rounded_shift(tensor x, tensor count) {
    tensor one = word(x, 1), half = binary(SHIFT_LEFT, one, subtract(count, one));
    tensor is_odd = binary(AND, binary(SHIFT_RIGHT, x, count), one);
    return binary(SHIFT_RIGHT, add(x, add(subtract(half, one), is_odd)), count);
}

// Below f32's normal numbers the exponent stays at its least, and more digits are shifted out.
static tensor f32_of_bits(tensor bits) {
    const int64_t f64_infinity = INT64_C(0x7FF) << F64_FRACTION_BITS, f32_infinity = 0x7F800000;
    tensor size = binary(AND, bits, word(bits, INT64_MAX));
    tensor least = word(bits, BIAS_DIFFERENCE + 1), fraction_bits = word(bits, F64_FRACTION_BITS);
    tensor exponent = clamp(binary(SHIFT_RIGHT, size, fraction_bits), word(bits, 1), least);
    tensor rebased =
        subtract(size, binary(SHIFT_LEFT, subtract(exponent, word(bits, 1)), fraction_bits));
    tensor dropped = plus(subtract(least, exponent), F64_FRACTION_BITS - F32_FRACTION_BITS);
    tensor code = rounded_shift(rebased, minimum(dropped, word(bits, 63)));
    code = where(less(word(bits, f64_infinity), size), word(bits, f32_infinity | 0x400000),
                 minimum(code, word(bits, f32_infinity)));
    tensor sign = binary(SHIFT_RIGHT, subtract(bits, size), word(bits, 32));
    return bitcast(cast(binary(OR, code, sign), CLD_U32), CLD_F32);
}

// The elements of an f64 leaf, or of a few views of one, as u64. NULL for any other node.
static tensor bits_of(tensor x, int most_views) {
    if (x->primitive == VIEW ? !most_views : !is_leaf(x->primitive)) return NULL;
    if (x->primitive == LITERAL && !x->data.bytes) return NULL;
    struct node draft = *x;
    draft.type = CLD_U64;
    draft.known = NULL;
    draft.is_result = false;
    tensor operand = x->primitive == VIEW ? bits_of(x->operands[0], most_views - 1) : NULL;
    if (x->primitive == VIEW) draft.operands = &operand;
    return x->primitive == VIEW && !operand ? NULL : graph_new_node(x->graph, &draft);
}

static bool narrow_without_f64(tensor node) {
    if (node->primitive != CAST || node->type != CLD_F32 || node->operands[0]->type != CLD_F64)
        return false;
    node->graph->label = node->label;
    tensor bits = bits_of(node->operands[0], MOST_VIEWS);
    if (bits) replace_node(node, f32_of_bits(bits));
    return bits;
}

bool check_types(struct compilation *compilation) {
    const struct target *target = compilation->options->target;
    if (target->has_f64) return false;
    bool changed = false;
    node_list order = compilation->order;
    for (size_t n = 0; n < order.count; n++) changed |= narrow_without_f64(order.items[n]);
    if (changed) order = graph_order(compilation->graph, compilation->results);
    for (size_t n = 0; n < order.count; n++) {
        if (order.items[n]->type != CLD_F64) continue;
        compilation->graph->label = order.items[n]->label;
        graph_fail(compilation->graph, CLD_UNSUPPORTED,
                   "f64 needs the extension cl_khr_fp64, which %s lacks", target->name);
    }
    return changed;
}
