// Writes a group's expression as the function `compute`, which the kernel calls.
//
// One dimension of the domain can run along the lanes of a vector. Terms that vary along it
// are vectors, and the others stay scalars. `count` says how many lanes are real; the rest repeat
// the last real lane, so they can neither fault nor read out of bounds.
#pragma once

#include "daemon/compiler/codegen/writer.h"

enum traversal {
    BY_POINT, // compute(row, column, count): reductions, if any, are plain loops inside it.
    BY_ROW,   // compute(row, scratch): the lanes of a CPU share a row's reductions.
    // compute(row, first, scratch): a `team` of a GPU's work-items share a row of `length`. Each
    // takes a vector at `first`, and steps on by the whole team's vectors.
    BY_LONG_ROW,
    BY_SHORT_ROW, // The same in STEPS steps, with the row in registers.
    BY_EAGER_ROW, // As BY_SHORT_ROW, with all loads first, which takes more registers.
    BY_PROLOGUE,  // As BY_EAGER_ROW, into local memory. See kernels/gpu/prologue.cl.
    // compute(row, column, count, first, scratch): a `team` share the reductions of one vector of
    // points. Each takes the element `first`, and steps on by the team's size.
    BY_COLUMN,
    BY_OPERAND, // prologue(row, column, count): as BY_POINT, but it returns the value.
    BY_PRODUCT, // compute(batch, row, column, count, sum), perhaps with a partner.
};

// `lane_axis` is -1 if the expression is to be scalar.
void write_expression(struct writer *writer, enum traversal traversal, int lane_axis);
