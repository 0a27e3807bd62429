// Checks the invariants of the IR, on which later passes and the kernels' memory safety rely.
//
// The builder has refused whatever a client can get wrong, so a failure here is the compiler's own
// fault. It fails the graph with CLD_INTERNAL, and names the pass, the node and the broken rule.
#pragma once

#include "daemon/compiler/ir/group.h"

// `order` must hold all that the results need, each node after its operands.
void validate_nodes(struct graph *graph, const node_list *results, const node_list *order,
                    const char *pass);
// The groups must store every result, and each must load only what is in memory by its turn.
void validate_groups(struct graph *graph, const node_list *results, const group_list *groups,
                     const char *pass);

// For the validator's own files.

// A check returns the rule that is broken, or NULL.
#define REQUIRE(condition, rule)                                                                   \
    do {                                                                                           \
        if (!(condition)) return rule;                                                             \
    } while (0)

const char *check_product(const struct node *product);
const char *check_block_primitive(const struct node *node);
const char *check_attention(const struct node *node);
const char *check_recurrence(const struct node *node);
const char *check_loop_primitive(const struct node *node);
// Checks that the node is inside the loops of all its operands.
const char *check_scope(const struct node *node);
_Noreturn void fail_validation(struct graph *graph, const struct node *node, const char *pass,
                               const char *rule);
