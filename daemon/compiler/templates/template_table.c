// The table of templates. A product gets the first that the device can run and that matches it.
#include "daemon/compiler/templates/template_use.h"

#define TEMPLATE_TABLE(ROW)                                                                        \
    ROW(matmul_clblast)                                                                            \
    ROW(convolution_direct)                                                                        \
    ROW(depthwise)                                                                                 \
    ROW(attention_cpu_vector)                                                                      \
    ROW(attention_cpu)                                                                             \
    ROW(attention_skinny)                                                                          \
    ROW(attention_wgmma)                                                                           \
    ROW(attention_mma)                                                                             \
    ROW(attention_split)                                                                           \
    ROW(attention_tf32)                                                                            \
    ROW(attention_vector)                                                                          \
    ROW(attention_tiled)                                                                           \
    ROW(int8_depthwise)                                                                            \
    ROW(int8_vnni)                                                                                 \
    ROW(int8_cpu)                                                                                  \
    ROW(int8_dynamic)                                                                              \
    ROW(int8_skinny)                                                                               \
    ROW(int8_wgmma)                                                                                \
    ROW(int8_mma)                                                                                  \
    ROW(int8_tiled)                                                                                \
    ROW(blocks_cpu_rounded)                                                                        \
    ROW(blocks_cpu)                                                                                \
    ROW(matmul_skinny)                                                                             \
    ROW(blocks_mma)                                                                                \
    ROW(blocks_vector)                                                                             \
    ROW(matmul_vector)                                                                             \
    ROW(matmul_thin)                                                                               \
    ROW(matmul_persistent)                                                                         \
    ROW(matmul_wgmma)                                                                              \
    ROW(matmul_sliced)                                                                             \
    ROW(matmul_mma)                                                                                \
    ROW(winograd_cpu)                                                                              \
    ROW(matmul_tiled_16)                                                                           \
    ROW(matmul_cooperative)                                                                        \
    ROW(matmul_bf16x6)                                                                             \
    ROW(matmul_cpu)   /* It takes every product on a CPU. */                                       \
    ROW(matmul_tiled) /* It takes every product on a GPU. */                                       \
    ROW(matmul_plain) /* It takes what those fail the self-test at. */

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

// Attention over too many keys becomes two products, which can be cut into parts.
bool template_takes(const struct kernel_template *kernel, tensor product,
                    const struct compile_options *options) {
    struct template_use use = {kernel, form_of(product)};
    if (kernel->fuses_attention != (product->primitive == ATTENTION)) return false;
    if (kernel->fuses_attention && product->matmul.depth > kernel->deepest) return false;
    if (kernel->operands == (is_int8_product(product) ? ORDINARY_OPERANDS : INT8_OPERANDS))
        return false;
    return problem_of(use)->build && template_is_available(kernel, options->target) &&
           !is_rejected(use, options->target) &&
           (!kernel->matches || kernel->matches(product, options)) &&
           (!kernel->is_large_enough || is_under_test(use, options->target) ||
            kernel->is_large_enough(product, options->target));
}

const struct kernel_template *find_template(tensor product, const struct compile_options *options) {
    for (size_t i = 0; i < template_count; i++)
        if (template_takes(templates[i], product, options)) return templates[i];
    if (product->primitive == ATTENTION) return NULL;
    graph_fail(product->graph, CLD_UNSUPPORTED,
               "on %s even the plainest kernel for this fails its self-test; try another driver",
               options->target->name);
}
