// Products by CLBlast, for a program that asks for it, or where the tuner finds it faster.
#pragma once

#include "daemon/compiler/templates/template.h"

extern const struct kernel_template matmul_clblast_template;

static inline bool clblast_takes(cld_type type) { return type == CLD_F32 || type == CLD_F64; }

// CLBlast's routines on two matrices work on copies that are padded to multiples of this.
enum { LIBRARY_TILE = 128 };

// A call to CLBlast cannot be cut, so each call gets one block of a product, with about a slice's
// work. This gives a block's sizes. `tile` is LIBRARY_TILE, or 1 for the routines on vectors.
struct product_sizes library_block(struct product_sizes sizes, int tile,
                                   const struct target *target);
