#include "daemon/compiler/templates/template_use.h"

#include "daemon/compiler/templates/tuning.h"

use_set use_bit(struct template_use use) {
    size_t row = 0;
    while (templates[row] != use.kernel) row++;
    return (use_set)1 << (row * FORM_COUNT + use.form);
}

void find_uses(const struct plan *plan, use_set by_tile[MOST_TILES]) {
    const launch_list *lists[] = {&plan->launches, &plan->setup};
    for (size_t i = 0; i < LENGTH(lists); i++)
        for (size_t n = 0; n < lists[i]->count; n++)
            by_tile[lists[i]->items[n].tile] |= lists[i]->items[n].use;
}

bool next_use(use_set *uses, struct template_use *use) {
    if (!*uses) return false;
    int bit = __builtin_ctzll(*uses);
    *use = (struct template_use){templates[bit / FORM_COUNT], bit % FORM_COUNT};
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

// The last template stays, since the passes ask for the template of attention's scores too.
struct compile_options options_for_test(struct template_use use, const int *tile,
                                        struct target *target) {
    struct template_use last = {templates[template_count - 1], use.form};
    target->rejected = ~(use_bit(use) | use_bit(last));
    return (struct compile_options){target, CLD_PRECISION_EXACT,
                                    use.kernel->file ? CLD_MATMUL_AUTO : CLD_MATMUL_CLBLAST,
                                    choose_given_tile, (void *)tile};
}
