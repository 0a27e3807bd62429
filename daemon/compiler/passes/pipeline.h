// The table of passes, which take a graph of primitives to the groups that become kernels.
//
// To add a pass, write its function in a file of this folder, and give it a row below.
#pragma once

#include "daemon/base/text.h"
#include "daemon/compiler/codegen/target.h"
#include "daemon/compiler/ir/group.h"

// What the passes work on. All of it lives in the graph's arena.
struct compilation {
    struct graph *graph;
    const node_list *results;
    const struct compile_options *options;
    node_list order;   // The nodes that the results need, each after its operands.
    group_list groups; // In an order in which they can run. Empty before the pass `fuse`.
};

// What a pass leaves behind, and so what is validated and printed after it.
enum ir_level { NODES, GROUPS };

// ROW(name, function, level, summary), in the order in which the passes run. The function returns
// whether it changed anything. It may fail the graph, and need not keep `order` up to date.
// clang-format off
#define PASS_TABLE(ROW)                                                                            \
    ROW("lower", accept_lowered_graph, NODES,                                                      \
        "Takes the graph as lowering and the gradient and batch transforms left it")               \
    ROW("check-types", check_types, NODES,                                                         \
        "Refuses f64 on a device that lacks it, unless it is only cast to f32")                                             \
    ROW("view-swapped-halves", view_swapped_halves, NODES,                                         \
        "Makes a view of two joined views of one tensor, as in a rotary embedding")                \
    ROW("fuse-attention", fuse_attention, NODES,                                                   \
        "Makes one node of two products and the softmax between them")                             \
    ROW("page-caches", page_caches, NODES,                                                         \
        "Has attention read a decoder's growing cache where it lies, and not a padded copy")       \
    ROW("common-subexpressions", eliminate_common_subexpressions, NODES,                           \
        "Computes equal nodes once")                                                               \
    ROW("simplify-concatenations", simplify_concatenations, NODES,                                 \
        "Leaves concatenations as few pieces as it can")                                           \
    ROW("int8-products", make_int8_products, NODES,                                                \
        "Multiplies 8-bit codes instead of the numbers that they stand for")                       \
    ROW("gather-codes", gather_codes, NODES,                                                       \
        "Gathers from the codes of a table that is dequantised")                                   \
    ROW("quantized-weights", keep_weights_quantized, NODES,                                        \
        "Keeps the quantised weights of products from being expanded once and for all")            \
    ROW("narrow-embeddings", narrow_embeddings, NODES,                                             \
        "Holds a GPU's large tables of embeddings in f16, if the precision is f16")                \
    ROW("merge-projections", merge_projections, NODES,                                             \
        "Makes one product of the projections of attention, or of a gate")                         \
    ROW("pair-columns", pair_columns, NODES,                                                       \
        "Interleaves a projection's weights, so that a gate or a rotation can be its epilogue")    \
    ROW("unique-updates", make_updates_unique, NODES,                                              \
        "Drops the rows that a GPU's scatter would overwrite")                                     \
    ROW("filter-gradients", rewrite_filter_gradients, NODES,                                       \
        "Brings the gradients of convolutions' filters to a form that a template reads")           \
    ROW("select-attention", select_attention, NODES,                                               \
        "Gives attention its template and the keys that its mask leaves, or decomposes it")        \
    ROW("split-deep-products", split_deep_products, NODES,                                         \
        "Makes a sum of shallower products of each that is too deep for its template")             \
    ROW("select-templates", select_templates, NODES,                                               \
        "Gives each product a template and a tile, and packs its operands")                        \
    ROW("pack-recurrences", pack_recurrences, NODES,                                               \
        "Brings the weights of recurrent layers to the layout of their kernel")                    \
    ROW("radix-sorts", sort_by_radix, NODES,                                                       \
        "Makes one launch of the first rounds of a CPU's merge sort")                              \
    ROW("find-ranges", find_ranges, NODES,                                                         \
        "Makes one node of the least and the greatest element of a tensor")                        \
    ROW("split-reductions", split_long_reductions, NODES,                                          \
        "Takes long reductions in parts")                                                          \
    ROW("fuse", fuse, GROUPS,                                                                      \
        "Decides which nodes are stored, and gathers the rest into a group for each kernel")       \
    ROW("narrow-results", narrow_results, GROUPS,                                                  \
        "Stores a product's result as f16 where its operands were narrowed")                       \
    ROW("concatenate-in-place", concatenate_in_place, GROUPS,                                      \
        "Computes the stored pieces of a concatenation in their places")                           \
    ROW("block-transpositions", block_transpositions, GROUPS,                                      \
        "Orders a GPU's work-items so that a transposition reads and writes whole sectors")      \
    ROW("fuse-ranges", fuse_ranges, GROUPS,                                                        \
        "Has the kernel that stores a tensor find its range too")                                  \
    ROW("fuse-prologues", fuse_prologues, GROUPS,                                                  \
        "Lets a GPU's small product compute its left operand itself")                              \
    ROW("fuse-scatters", fuse_scatters, GROUPS,                                                    \
        "Lets the GPU kernel that computes rows of updates scatter them too")                      \
    ROW("gather-loops", gather_loop_bodies, GROUPS,                                                \
        "Makes the groups of each loop's body consecutive")
// clang-format on

#define DECLARE_PASS(name, function, level, summary) bool function(struct compilation *compilation);
PASS_TABLE(DECLARE_PASS)
#undef DECLARE_PASS

struct pass {
    const char *name;
    bool (*run)(struct compilation *compilation);
    enum ir_level level;
    const char *summary;
};

extern const struct pass passes[];
extern const size_t pass_count;

// NULL if no pass has this name.
const struct pass *find_pass(const char *name);

// Asks for the graph, or the groups, as text.
struct listing {
    struct text *text;
    const struct pass *after; // NULL for the final graph, which is what fusion starts from.
};

// Runs every pass. `listing` may be NULL. On failure the graph has the error.
bool run_passes(struct compilation *compilation, const struct listing *listing);
