// What the compiler and the worker's tuner agree on: kinds of product, and the choices for a kind.
#pragma once

#include "daemon/compiler/templates/template.h"

// Products that are alike enough to share one measurement.
struct product_kind {
    const struct kernel_template *kernel; // It has a tiling.
    cld_type type;
    struct product_sizes sizes;               // Rounded.
    const struct kernel_template *challenger; // The tiling's, if it takes these products, or NULL.
};

bool product_kind_equal(const struct product_kind *a, const struct product_kind *b);
// A product of this kind for the tuner to time, from the graph's inputs 0 and 1.
tensor trial_product(struct graph *graph, const struct product_kind *kind);

// Any greater choice is 1 + an index into the tiles of the kind's template, followed by those of
// its challenger.
enum { CHOICE_CLBLAST = -1, CHOICE_DEFAULT };

// The rivals of the default are among the choices from CHOICE_CLBLAST to last_choice.
int last_choice(const struct product_kind *kind);
bool is_rival(const struct product_kind *kind, int choice);
// Whether the choice is one of the tiles of this template's challenger.
bool is_challenge(const struct kernel_template *kernel, int choice);
// The tile that a choice names, or NULL if it names none.
const struct tile *chosen_tile(const struct kernel_template *kernel, int choice);

// Whether the template has a challenger that takes the product.
bool can_challenge(tensor product, const struct kernel_template *kernel,
                   const struct compile_options *options);
// Asks the tuner, if the options allow that, about a product that is to get this template.
int tuned_choice(tensor product, const struct kernel_template *kernel,
                 const struct compile_options *options);
