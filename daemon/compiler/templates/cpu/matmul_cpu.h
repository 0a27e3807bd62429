// What the templates that include kernels/cpu/register_tile.cl share.
#pragma once

#include "daemon/compiler/templates/template.h"

enum { MOST_MULTIPLICATIONS = 1 << 27 }; // Of a work-item: a few milliseconds.

// The columns in a panel of the right operand.
int64_t panel_width(const struct node *product, const struct target *target);
// Gives a convolution its third operand: a pixel of `span` elements, for taps in the padding.
void add_padding_pixel(tensor product, int64_t span);
// Defines the macros of register_tile.cl, and passes a convolution's `padding`. Returns ROWS.
int64_t define_register_tile(struct writer *writer, const struct node *product);

// The `arrange` of a template for floats, and the `launch` of one that includes matmul_cpu.cl.
void arrange_matmul_cpu(tensor product, const struct compile_options *options);
void launch_matmul_cpu(struct writer *writer, const struct node *product);
