// Makes a view of a concatenation of two views of one tensor, either of which may be negated.
// Exporters spell the rotary embedding's rotate_half that way. A concatenation is stored, by a
// launch for each piece, whereas the view becomes part of the kernel that reads it.
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/passes/pipeline.h"

struct half {
    tensor memory;
    struct layout layout;
    int sign;
};

static struct half half_of(tensor piece) {
    struct half half = {.sign = piece->primitive == NEGATE && type_is_float(piece->type) ? -1 : 1};
    half.memory = memory_of(half.sign < 0 ? piece->operands[0] : piece, &half.layout);
    return half;
}

static bool make_view(tensor concat) {
    struct half first = half_of(concat->operands[0]), second = half_of(concat->operands[1]);
    int64_t apart = second.layout.offset - first.layout.offset;
    second.layout.offset = first.layout.offset;
    if (first.memory != second.memory || !layout_equal(&first.layout, &second.layout)) return false;

    // The halves get an axis of their own.
    struct layout both = first.layout;
    both.strides[both.shape.rank] = apart;
    append_dim(concat->graph, &both.shape, 2);
    tensor halves = move_axis(view(first.memory, both), -1, concat->axis);
    if (first.sign < 0 || second.sign < 0) {
        tensor which = cast(coordinate(concat->graph, halves->shape, concat->axis), concat->type);
        halves = multiply(halves, plus(times(which, second.sign - first.sign), first.sign));
    }
    replace_node(concat, halves);
    return true;
}

bool view_swapped_halves(struct compilation *compilation) {
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n];
        if (node->primitive != CONCAT || node->operand_count != 2 || node->constant ||
            rank_of(node) == MAX_RANK)
            continue;
        compilation->graph->label = node->label;
        changed |= make_view(node);
    }
    return changed;
}
