// What the templates for ATTENTION share. Beyond what product_launch.c lists, their kernels can
// rely on:
//
//   a, b, keys          the queries, values and keys, with `features` and `scale`
//   BIASED, RANGED      whether there are `bias` and `ranges`
//   HIGHEST_MASK        the highest bias that replaces its score
//   WEIGHT_FACTOR       see pass_weight_factor. It is 1 for values in f16, whose sums stay small
//   PAGE                the keys in a page, with `pages` and `last_page`; or 0
//   ZEROES_EMPTY_ROWS   and ZEROES_NANS: see struct attention
//   FEATURES, HEAD      the widths to which the kernel pads queries and keys, and values
#pragma once

#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/templates/template.h"

enum { WIDEST_HEAD = 256, MOST_KEYS = 1 << 17, FEW_QUERIES = 8 };

int64_t features_of(const struct node *attention);
// The greater of the widths of its keys and of its values.
int64_t head_of(const struct node *attention);
// Whether it has so few queries for each matrix of keys that reading those takes most of its time.
bool has_few_queries(const struct node *attention);
// Whether the rows of its queries, keys and values are all dense, and aligned to `count` elements.
bool has_aligned_rows(const struct node *attention, int64_t count);

// Kernels sum the values before they divide by the total of the weights. So that no sum overflows,
// they multiply each weight by this argument, a power of two that is less than 1 / depth.
const char *pass_weight_factor(struct writer *writer, const struct node *attention);
void pass_attention(struct writer *writer, const struct node *attention, int64_t features,
                    int64_t head);

// For kernels that include kernels/gpu/attention_bands.cl, which explains this.
struct bands {
    int height, items, head;
    int longest_span; // The most keys of a work-group, or 0 for any number.
    // Whether the last work-group of a band joins its parts. Otherwise a second round does.
    bool joins_at_once;
};

void launch_bands(struct writer *writer, const struct node *attention, struct bands bands);
