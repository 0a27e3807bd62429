// Sees to it that a program's later sizes need not wait for the compiler, where the interpreter
// alone does not. These functions are for tasks.
#pragma once

#include "daemon/worker/programs/planning.h"

// A program is often warmed up with a size of 1 in every open dimension. That gives its products
// other kernels than real sizes need, and large products are too slow to interpret. So if `key` is
// of that kind, this compiles the products of a usual size.
void compile_usual_products(const struct program *program, const struct text *key);

// The interpreter cannot pack operands. If the plan would wait for a kernel that packs, this
// replaces it and its stage by those of a provisional plan whose templates pack nothing new.
void avoid_new_packing(const struct program *program, const struct compile_options *options,
                       const struct text *key, struct stage *stage, struct plan *plan);
