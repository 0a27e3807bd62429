// The table of templates. A product gets the first that the device can run and that matches it.
#include <assert.h>

#include "daemon/compiler/templates/template.h"

#define TEMPLATE_TABLE(ROW)                                                                        \
    ROW(matmul_clblast)                                                                            \
    ROW(depthwise)                                                                                 \
    ROW(attention_cpu)                                                                             \
    ROW(attention_vector)                                                                          \
    ROW(attention_mma)                                                                             \
    ROW(matmul_vector)                                                                             \
    ROW(matmul_wgmma)                                                                              \
    ROW(matmul_mma)                                                                                \
    ROW(matmul_cpu)   /* It takes every product on a CPU. */                                       \
    ROW(matmul_tiled) /* It takes every product on a GPU. */

#define DECLARE_TEMPLATE(name) extern const struct kernel_template name##_template;
TEMPLATE_TABLE(DECLARE_TEMPLATE)

#define TEMPLATE_ROW(name) &name##_template,
const struct kernel_template *const templates[] = {TEMPLATE_TABLE(TEMPLATE_ROW)};
const size_t template_count = LENGTH(templates);

bool template_is_available(const struct kernel_template *kernel, const struct target *target) {
    return kernel->needs.device != (is_cpu(target) ? GPU_ONLY : CPU_ONLY) &&
           has_features(target, kernel->needs.features) &&
           target->max_group_size >= kernel->needs.group_size;
}

bool template_is_reachable(const struct kernel_template *kernel, const struct target *target) {
    for (size_t i = 0; templates[i] != kernel; i++)
        if (templates[i]->matches == kernel->matches && templates[i]->deepest >= kernel->deepest &&
            template_is_available(templates[i], target))
            return false;
    return template_is_available(kernel, target);
}

// Attention over too many keys is left as two products, which can be cut into parts.
static bool takes(const struct kernel_template *kernel, tensor product,
                  const struct compile_options *options) {
    if (kernel->fuses_attention && product->matmul.depth > kernel->deepest) return false;
    return template_is_available(kernel, options->target) &&
           (!kernel->matches || kernel->matches(product, options));
}

const struct kernel_template *find_template(tensor product, const struct compile_options *options) {
    size_t i = 0;
    while (i < template_count && !takes(templates[i], product, options)) i++;
    assert(i < template_count);
    return templates[i];
}
