// A use is one template for one form of product. A driver can get one use wrong and another right,
// and one tile too. So the self-test tries each tile of each use, and rejects a use if any fails.
#pragma once

#include "daemon/compiler/templates/template.h"

enum { MOST_TILES = 12 }; // Of one template.

struct template_use {
    const struct kernel_template *kernel;
    enum product_form form;
};

use_set use_bit(struct template_use use);
// Adds the uses of the plan's launches to the set of their tile.
void find_uses(const struct plan *plan, use_set by_tile[MOST_TILES]);
// Takes the first use out of the set. False if the set is empty.
bool next_use(use_set *uses, struct template_use *use);
#define RECURRENCE_NAME "the kernel for recurrent layers" // Of RECURRENCE_USE.
// Such as: matmul cpu for convolutions.
const char *use_name(struct arena *arena, struct template_use use);

static inline bool is_rejected(struct template_use use, const struct target *target) {
    return target->rejected && target->rejected & use_bit(use);
}

// See options_for_test.
static inline bool is_under_test(struct template_use use, const struct target *target) {
    return target->rejected == ~use_bit(use);
}

// Its `build` is NULL if the template does not take the form.
static inline const struct test_problem *problem_of(struct template_use use) {
    return &use.kernel->tests[use.form];
}

// Options under which the use's problem gets its template, and the tile of this number if the
// template has tiles. They point to `tile` and to the target, in which the others are rejected.
struct compile_options options_for_test(struct template_use use, const int *tile,
                                        struct target *target);
