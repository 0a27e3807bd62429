#include "daemon/compiler/templates/template_use.h"

#include <assert.h>

#include "daemon/compiler/templates/tuning.h"

// Only the forms that a template takes have bits, in the order of the table.
use_set use_bit(struct template_use use) {
    if (!problem_of(use)->build) return 0;
    size_t bit = 0;
    for (size_t n = 0; templates[n / FORM_COUNT] != use.kernel || n % FORM_COUNT != use.form; n++)
        bit += templates[n / FORM_COUNT]->tests[n % FORM_COUNT].build != NULL;
    assert(bit < 8 * sizeof(use_set) - 1);
    return (use_set)1 << bit;
}

void find_uses(const struct plan *plan, use_set by_tile[MOST_TILES]) {
    const launch_list *lists[] = {&plan->launches, &plan->setup};
    for (size_t i = 0; i < LENGTH(lists); i++)
        for (size_t n = 0; n < lists[i]->count; n++)
            by_tile[lists[i]->items[n].tile] |= lists[i]->items[n].use;
}

bool next_use(use_set *uses, struct template_use *use) {
    if (!*uses) return false;
    for (int n = 0, left = __builtin_ctzll(*uses) + 1; left; n++) {
        *use = (struct template_use){templates[n / FORM_COUNT], n % FORM_COUNT};
        left -= problem_of(*use)->build != NULL;
    }
    *uses &= *uses - 1;
    return true;
}

const char *use_name(struct arena *arena, struct template_use use) {
    static const char *const forms[] = {[FORM_PRODUCT] = "products",
                                        [FORM_CONVOLUTION] = "convolutions",
                                        [FORM_DEPTHWISE] = "depthwise convolutions"};
    return arena_format(arena, "\"%s\" for %s", use.kernel->name, forms[use.form]);
}

static int choose_given_tile(void *tile, const struct product_kind *kind) {
    (void)kind;
    return CHOICE_DEFAULT + 1 + *(const int *)tile;
}

struct compile_options options_for_test(struct template_use use, const int *tile,
                                        struct target *target) {
    target->rejected = ~use_bit(use);
    return (struct compile_options){target, CLD_PRECISION_EXACT,
                                    use.kernel->file ? CLD_MATMUL_AUTO : CLD_MATMUL_CLBLAST,
                                    choose_given_tile, (void *)tile};
}
