#include "daemon/compiler/onnx/operator_table.h"

#include <string.h>

// One line for each file that defines an OPERATOR_FAMILY.
#define FAMILIES(X)                                                                                \
    X(activations)                                                                                 \
    X(arithmetic)                                                                                  \
    X(attention)                                                                                   \
    X(casts)                                                                                       \
    X(contrib_attention)                                                                           \
    X(contrib_blocks)                                                                              \
    X(contrib_fused)                                                                               \
    X(contrib_normalization)                                                                       \
    X(contrib_qlinear)                                                                             \
    X(contrib_quantized)                                                                           \
    X(control)                                                                                     \
    X(convolution)                                                                                 \
    X(creation)                                                                                    \
    X(custom_kernel)                                                                               \
    X(detection)                                                                                   \
    X(einsum)                                                                                      \
    X(gguf)                                                                                        \
    X(indexing)                                                                                    \
    X(linear)                                                                                      \
    X(losses)                                                                                      \
    X(ngrams)                                                                                      \
    X(normalization)                                                                               \
    X(paged_attention)                                                                             \
    X(pooling)                                                                                     \
    X(quantization)                                                                                \
    X(random)                                                                                      \
    X(recurrent)                                                                                   \
    X(reduction)                                                                                   \
    X(resampling)                                                                                  \
    X(selection)                                                                                   \
    X(sequences)                                                                                   \
    X(shapes)                                                                                      \
    X(signal)                                                                                      \
    X(training)

#define DECLARE(name) extern OPERATOR_FAMILY(name);
#define MENTION(name) name##_operators,

FAMILIES(DECLARE)
const struct operator_info *const operator_families[] = {FAMILIES(MENTION) NULL};

const struct operator_info *operator_find(const char *domain, const char *name) {
    if (!strcmp(domain, "ai.onnx")) domain = "";
    for (const struct operator_info *const *family = operator_families; *family; family++)
        for (const struct operator_info *info = *family; info->name; info++)
            if (!strcmp(info->name, name) && !strcmp(info->domain ? info->domain : "", domain))
                return info;
    return NULL;
}
