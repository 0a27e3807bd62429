// Matrices of weights that are quantised in blocks, as in GGUF files and ONNX's quantised models.
//
// PACK_BLOCKS brings any such matrix to one layout, which kernels/common/blocks.cl describes and
// decodes. DEQUANTIZE stands for its floats, [lines, depth], or for the lines that a second operand
// chooses. A product that reads a DEQUANTIZE reads the packed blocks instead, if a template can.
#pragma once

#include "daemon/compiler/ir/builder.h"

enum {
    PANEL_LINES = 32, // The lines that are packed side by side.
    RUN_LENGTH = 32,  // The consecutive codes of a line that are packed together.
    SMALLEST_BLOCK = RUN_LENGTH / 2,
};

// weight = scale * subscale * (code - zero point) + offset * suboffset
//
// A block is consecutive weights of a line that share a scale, a zero point and an offset. GGUF's
// "K" formats also cut a block into sub-blocks, each with a small integer factor for those.
struct block_format {
    int bits;            // Of a code. With 16, the code is the weight itself, as a `scale_type`.
    int64_t block_size;  // A power of 2. It may exceed the depth.
    cld_type scale_type; // Of offsets too.
    int zero_point;      // Of all blocks, unless each has its own.
    bool has_zero_points, has_offsets;
    int sub_blocks;        // In a run: 0, 1 or 2.
    int gguf_bytes;        // Of a block in a GGUF file. 0 if the codes and scales are tensors.
    bool permits_rounding; // A product may round its other operand to 16 bits, at any precision.
};

// The parameters of a PACK_BLOCKS.
struct block_matrix {
    struct block_format format;
    int64_t lines, depth;
};

static inline int64_t runs_in(const struct block_matrix *matrix) {
    return CEIL_DIV(matrix->depth, RUN_LENGTH);
}

static inline int64_t panels_in(const struct block_matrix *matrix) {
    return CEIL_DIV(matrix->lines, PANEL_LINES);
}

// The shape of the packed matrix, which is of u8: [1, 1, 1, panels, bytes], as products read it.
struct shape packed_shape(const struct block_matrix *matrix);

// The floats that `bytes`, u8 [lines, whole blocks], hold in one of GGUF's formats.
tensor gguf_matrix(tensor bytes, const struct block_format *format, cld_type type);
// (codes - zero_points) * scales. `codes` is u8 [lines, depth], with `format.bits` bits in use. The
// others are [lines, blocks]. `zero_points` is u8, or NULL for the format's own zero point.
tensor scaled_matrix(tensor codes, tensor scales, tensor zero_points, struct block_format format,
                     cld_type type);
// The elements of a DEQUANTIZE of a whole scaled_matrix, whose tensors the host knows.
void dequantize_on_host(const struct node *matrix, union scalar *elements);

// Whether x is all the floats of a quantised matrix.
static inline bool is_block_matrix(const struct node *x) {
    return x->primitive == DEQUANTIZE && x->operand_count == 1;
}

// x if it is such a matrix, or one that equals x if that is a large constant made of codes, scales
// and zero points. Otherwise NULL.
tensor as_block_matrix(tensor x);

// The floats of the PACK_BLOCKS `blocks`, [lines, depth]. With `lines`, which is i64 and clamped to
// its range, the axes of that take the place of the first.
tensor dequantize(tensor blocks, tensor lines, cld_type type);
// The PACK_BLOCKS whose lines are the columns of the product's right operand, or NULL.
tensor blocks_of_product(const struct node *product);
