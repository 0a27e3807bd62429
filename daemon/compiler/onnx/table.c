#include <string.h>

#include "daemon/compiler/onnx/operator.h"

// One line per file of this folder.
#define FAMILIES(X)                                                                                \
    X(activations)                                                                                 \
    X(arithmetic)                                                                                  \
    X(attention)                                                                                   \
    X(casts)                                                                                       \
    X(control)                                                                                     \
    X(convolution)                                                                                 \
    X(creation)                                                                                    \
    X(detection)                                                                                   \
    X(einsum)                                                                                      \
    X(indexing)                                                                                    \
    X(kernel)                                                                                      \
    X(linear)                                                                                      \
    X(losses)                                                                                      \
    X(ngrams)                                                                                      \
    X(normalization)                                                                               \
    X(pooling)                                                                                     \
    X(quantization)                                                                                \
    X(random)                                                                                      \
    X(recurrent)                                                                                   \
    X(reduction)                                                                                   \
    X(resampling)                                                                                  \
    X(selection)                                                                                   \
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
