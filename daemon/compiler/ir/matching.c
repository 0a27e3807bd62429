#include "daemon/compiler/ir/matching.h"

#include <string.h>

tensor under_views(tensor x) {
    while (x->primitive == VIEW) x = x->operands[0];
    return x;
}

tensor operand_in_view(tensor x, size_t index) {
    if (x->primitive != VIEW) return x->operands[index];
    return view(operand_in_view(x->operands[0], index), *x->layout);
}

bool is_same(tensor a, tensor b, int levels) {
    if (a == b) return true;
    if (a->type != b->type || !shape_equal(&a->shape, &b->shape)) return false;
    if (scalar_of(a) && scalar_of(b)) return scalar_of(a)->whole == scalar_of(b)->whole;
    if (a->known && b->known) return !memcmp(a->known, b->known, count_of(a) * sizeof *a->known);
    bool same = levels && a->primitive == b->primitive &&
                (a->primitive == VIEW     ? layout_equal(a->layout, b->layout)
                 : a->primitive == REDUCE ? a->combine.by == b->combine.by
                                          : a->primitive == IOTA || is_elementwise(a->primitive));
    for (size_t i = 0; same && i < a->operand_count; i++)
        same = is_same(a->operands[i], b->operands[i], levels - 1);
    return same;
}

bool is_same_step(tensor a, tensor b) {
    return is_elementwise(a->primitive) && a->primitive != CHECK_INDEX &&
           a->primitive == b->primitive && a->type == b->type &&
           a->operands[0]->type == b->operands[0]->type;
}

tensor repeated_step(tensor original, tensor *operands) {
    return graph_add(original->graph, &(struct node){.primitive = original->primitive,
                                                     original->type,
                                                     .shape = operands[0]->shape,
                                                     operands,
                                                     original->operand_count});
}
