// Keeps the text of a program's expressions. The text depends only on the form of a group, and
// forms repeat from layer to layer and from size to size.
#pragma once

#include "daemon/compiler/codegen/expression_arguments.h"

// Any threads may share a cache.
struct expression_cache *expression_cache_new(void);
void expression_cache_free(struct expression_cache *cache);

// What writing an expression adds to a writer.
struct written_expression {
    const char *text;
    size_t length;
    expression_arguments arguments;
    bool uses_math;
};

// The size of a dimension if it is written into the text, or else 0. A GPU's compiler then unrolls
// the short loops of pooling and interpolation, so that their loads overlap.
static inline int written_size(const struct writer *writer, int axis) {
    const struct group *group = writer->group;
    bool is_short = group->roles[axis] == ROLE_INNER && group->domain.dims[axis] <= 3;
    return is_short && !is_cpu(writer->planner->target) ? (int)group->domain.dims[axis] : 0;
}

// All that the text of an expression depends on, as words in the graph's arena.
struct expression_form {
    const uint32_t *words;
    size_t count;
};

struct expression_form expression_form_of(const struct writer *writer, int traversal,
                                          int lane_axis);
// NULL if the form is not there. The result lasts as long as the cache.
const struct written_expression *expression_cache_find(struct expression_cache *cache,
                                                       const struct expression_form *form);
// Keeps copies, unless the cache is full.
void expression_cache_add(struct expression_cache *cache, const struct expression_form *form,
                          const struct written_expression *expression);
