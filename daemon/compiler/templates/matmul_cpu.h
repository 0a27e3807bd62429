// What the templates that include kernels/cpu/matmul_cpu.cl share.
#pragma once

#include "daemon/compiler/templates/template.h"

// The columns in a panel of the right operand.
int64_t panel_width(const struct node *product, const struct target *target);
// Gives a convolution its third operand: a pixel of `span` elements, for taps in the padding.
void add_padding_pixel(tensor product, int64_t span);
// The `launch` of such a template.
void launch_matmul_cpu(struct writer *writer, const struct node *product);
