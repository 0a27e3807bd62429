// The primitive ATTENTION: softmax(scale * queries * transpose(keys) + bias) * values.
//
// It is a product whose depth is the number of keys, and has a product's three batch axes. Heads
// that share their keys and values are a batch axis along which those are broadcast. Causality, a
// sliding window and the length of a sequence are all said in one way: each query sees a range of
// the keys.
#pragma once

#include "daemon/compiler/ir/product.h"

struct attention {
    tensor queries; // [b0,b1,b2,rows,features]. The result has their type.
    tensor keys;    // [b0,b1,b2,depth,features]
    tensor values;  // [b0,b1,b2,depth,columns]
    tensor bias;    // NULL, or floats [b0,b1,b2,rows,depth].
    tensor ranges;  // NULL, or [b0,b1,b2,rows,1] from key_ranges.
    // NULL, or a page table of integers [b0, pages]. Keys and values are then pools: their first
    // axis counts pages, and their rows are those of one page. Page numbers are clamped to the
    // pools, and what lies before or after all the ranges of a sequence may be anything.
    tensor pages;
    double scale;
    bool zeroes_empty_rows; // A row with no score above -inf gives zeros, not NaN.
    bool zeroes_nans;       // So does any row whose weights are NaN.
    bool bias_is_mask;      // The bias is 0, or else is negative and replaces the score.
};

// Any bias this low is a mask: it replaces the score, to which adding it would make no difference.
#define MASKING (-1e30)
// The highest bias that replaces its score.
double highest_mask(struct attention attention);

// Marks a node as the padded copy of keys or values that also lie in a pool, for a pass to find.
struct paged_cache {
    tensor pool;   // [pages,1,1,rows,features]
    tensor pages;  // A table for each head of each sequence.
    tensor length; // An i64 scalar. Any attention to the copy hides the keys from there on.
};

// The first operands of the node. Those of bias, ranges and pages that it has follow.
enum { QUERIES, VALUES, KEYS, BIAS };

// All but the queries and the page table may be broadcast to their shapes.
tensor attend(struct attention attention);
// The operands of an ATTENTION node.
struct attention attention_of(const struct node *node);
// Gives the node these operands, which have their full shapes.
void set_attention(tensor node, struct attention attention);

// A range of keys is one i64, so that one kernel makes it: its end in the high half, and its
// beginning in the low. A pass sets UNBIASED where it knows the bias to be 0 all through the range.
#define UNBIASED (INT64_C(1) << 31)
static inline int64_t key_range(int64_t begin, int64_t end) { return end << 32 | begin; }
// The ranges from `begins` to just before `ends`, which are i64 and are clamped to `depth` keys.
tensor key_ranges(tensor begins, tensor ends, int64_t depth);
tensor range_begins(tensor ranges);
tensor range_ends(tensor ranges);

// Attention in other primitives, and its steps. The steps are in the widened type, and take no
// pages.
tensor decompose_attention(struct attention attention);
tensor scaled_scores(struct attention attention);
// Adds the bias, and makes the scores outside the ranges -inf.
tensor masked_scores(struct attention attention, tensor scores);
tensor attention_weights(struct attention attention, tensor masked);
// x in the type of the steps. What x repeats is converted once.
tensor widened_for(struct attention attention, tensor x);
