// The launches that pack and decode matrices of quantised weights. See ir/blocks.h.
#pragma once

#include "daemon/compiler/codegen/writer.h"

// For a PACK_BLOCKS.
void write_pack_blocks(struct planner *planner, const struct group *group);
// For a DEQUANTIZE.
void write_dequantize(struct planner *planner, const struct group *group);

// Gives a kernel what common/blocks.cl needs to know of a PACK_BLOCKS.
void pass_block_format(struct writer *writer, const struct node *blocks);
// Adds the cost of decoding `count` weights to the launch.
void count_decoding(struct writer *writer, int64_t count);
