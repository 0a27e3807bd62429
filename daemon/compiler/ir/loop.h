// Loops within a graph, for a known number of trips over which no shape changes.
//
// A loop's body is made of ordinary nodes, in the same graph as all others, so passes need not know
// of loops. A node is in the body if it depends on the loop's TRIP or on one of its CARRIED values.
// Work that depends on neither is thereby outside the loop, wherever the client wrote it.
//
//     first -> CARRIED -> ... -> next --+
//              TRIP    -> ... -> row  --+-> LOOP_END -> LOOP_RESULT: the last `next`, or all rows
#pragma once

#include "daemon/compiler/ir/builder.h"

const struct loop *loop_new(struct graph *graph, const struct loop *outer);
// A value of the body that is `first` in the first trip.
tensor loop_carry(const struct loop *loop, tensor first);
// Closes the loop. `values` has the next value of each of `carried`, and then the rows. Returns
// what becomes of each: its value after the last trip or, for a row, its stack [trips, ...].
tensor *loop_end(const struct loop *loop, int64_t trips, const node_list *carried,
                 const node_list *values);

// The parts of a LOOP_END node, whose operands are its CARRIED nodes and then its values.
static inline const struct loop *loop_of(const struct node *end) { return end->operands[0]->loop; }

static inline node_list loop_values(const struct node *end) {
    return (node_list){end->operands + end->repeat.carried,
                       end->operand_count - end->repeat.carried};
}
