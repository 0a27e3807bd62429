// The interpreter is one general kernel that can do the work of almost any group, products and
// attention included, a few times more slowly than the group's own kernel. It stands in for kernels
// that are not compiled yet, so that a job of a new size need not wait for the compiler.
#pragma once

#include "daemon/compiler/codegen/planner.h"
#include "daemon/compiler/ir/group.h"

// The launch that a group was given.
struct group_launch {
    const struct group *group;
    launch_list *list;
    size_t index;
};

// Gives the interpreter the launches whose kernels `options` says are not compiled. A kernel stays
// if the interpreter cannot do all of its launches, or would take longer than the compiler.
void interpret_missing_kernels(struct planner *planner, const struct group_launch *launches,
                               size_t count, const struct compile_options *options);

// Adds the interpreter's source, as a launch has it.
void interpreter_source(struct text *text, const struct target *target);

// Lets the interpreter stand in for every kernel.
void interpret_everything(struct compile_options *options);
