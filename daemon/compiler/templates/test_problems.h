// Small graphs on which templates are tested. Their sizes leave parts of tiles empty. Each adds
// inputs of `type` to the graph, and gives its result in the widened type.
#pragma once

#include "daemon/compiler/ir/recurrence.h"

tensor product_problem(struct graph *graph, cld_type type);
// A deep product whose right operand lies as [columns, depth], as weights do for tensor cores.
tensor transposed_problem(struct graph *graph, cld_type type);
// As transposed_problem, but shallow, with more rows and columns than any tile has.
tensor broad_problem(struct graph *graph, cld_type type);
// As transposed_problem, of u8 codes by codes of `type`.
tensor int8_problem(struct graph *graph, cld_type type);
// A product of one row, which comes from a reduction and elementwise work.
tensor prologue_problem(struct graph *graph, cld_type type);
// prologue_problem, and two products of one row that read their right operands in either direction.
tensor one_row_problem(struct graph *graph, cld_type type);
tensor convolution_problem(struct graph *graph, cld_type type);
// As convolution_problem, with channels that fill whole vectors of any width.
tensor wide_convolution_problem(struct graph *graph, cld_type type);
// As convolution_problem, with more positions and filters than any tile has.
tensor broad_convolution_problem(struct graph *graph, cld_type type);
tensor depthwise_problem(struct graph *graph, cld_type type);
tensor narrow_groups_problem(struct graph *graph, cld_type type);
tensor attention_problem(struct graph *graph, cld_type type);
// Attention of few queries.
tensor paged_attention_problem(struct graph *graph, cld_type type);
// The sums of rows. It needs no template, and tests how work-items combine their totals.
tensor reduction_problem(struct graph *graph, cld_type type);
// Zeros around a matrix. It needs no template, and tests integers, comparisons and gathering.
tensor padding_problem(struct graph *graph, cld_type type);
// A recurrent layer in f32, whose steps take more than one round.
tensor recurrence_problem(struct graph *graph, struct recurrence_form form);
