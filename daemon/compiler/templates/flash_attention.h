// What the templates that include kernels/nvidia/flash_attention.cl share.
#pragma once

#include "daemon/compiler/templates/fused_attention.h"
#include "daemon/compiler/templates/tensor_cores.h"

enum { FLASH_FEATURES = FEATURE_SUBGROUP_SHUFFLE | TENSOR_CORE_FEATURES };

// Whether the attention can be done in 16 bits, and gains from that.
bool attends_in_16_bits(tensor attention, const struct compile_options *options);
void arrange_in_16_bits(tensor attention, const struct compile_options *options);

// Whether the attention is in f32, must keep its accuracy, and has many queries and operands that
// can be read as they lie.
bool attends_in_f32(tensor attention, const struct compile_options *options);
// Pads the rows of a constant bias, so that the kernel can read four keys' at once.
void align_bias(tensor attention, const struct compile_options *options);

// The kernel explains these.
struct flash_tile {
    int warps, block, stages, head;
};

void launch_flash_attention(struct writer *writer, const struct node *attention,
                            struct flash_tile tile);
