// Translates a group's expression into instructions for the interpreter, which runs them once for
// each vector of points. Vectors run along the last dimension that is not reduced.
#pragma once

#include "daemon/compiler/interpreter/instructions.h"

struct bytecode {
    // The first is no instruction: its strides are the sizes of the domain.
    LIST(struct instruction) instructions;
    int outer_rank, rank; // Of the domain, without and with its reduced dimensions. At least 1.
    LIST(const struct node *) inputs;
    // The label of each check of an index. Its instruction's `value` is a place in this list.
    LIST(const char *) checks;
    double steps; // The number of instructions that run for one vector.
};

// Allocates in the graph's arena. False if the group has a type that the interpreter lacks, or
// needs more registers, inputs or dimensions than it has.
bool bytecode_init(struct bytecode *bytecode, struct graph *graph, const struct group *group);
