// A graph of primitives, for one set of input shapes.
//
// Every node has a concrete shape, and all of a graph lives in one arena. The first error ends the
// building at once, by a jump back to graph_attempt, so nothing between needs a check and nothing
// between may own memory outside the arena.
#pragma once

#include <setjmp.h>

#include "daemon/base/allocate.h"
#include "daemon/base/digest.h"
#include "daemon/base/error.h"
#include "daemon/compiler/ir/primitive.h"
#include "daemon/compiler/ir/scalar.h"
#include "daemon/compiler/ir/shape.h"

enum {
    MAX_NODES = 1 << 20, // In one graph.
    MAX_FOLDED = 64,     // The most elements of a node that is computed on the host.
    MAX_LOOP_DEPTH = 4,  // Of loops within loops. Deeper ones are unrolled.
};

// Makes a product a convolution, as an implicit GEMM. Its left operand is then an image
// [groups,batch,height,width,channels]. The groups are the product's batches, the image's windows
// are the rows, and the depth runs through the taps of a window: [kernel y, kernel x, channels].
struct sliding_window {
    int64_t kernel[2], strides[2], dilations[2], before[2], positions[2];
    // Each column reads only its own channel, so the depth is just [kernel y, kernel x].
    bool depthwise;
    // The taps are the rows and the windows are the depth, as in the gradient of the filters.
    bool filter_gradient;
    int filler; // What a tap in the padding reads. It is 0 except in an int8 product.
};

// See loop.h.
struct loop {
    const struct loop *outer; // NULL for an outermost loop, whose depth is 0.
    int depth;
    struct node *trip; // The number of the present trip, from 0, as an i64 scalar.
};

// onnx/checkpoints.c copies nodes between graphs, and must know of each pointer here.
struct node {
    struct graph *graph;
    enum primitive primitive;
    cld_type type;
    cld_type stored; // Its type in device memory, which a pass may narrow.
    struct shape shape;
    struct node **operands;
    size_t operand_count;
    const char *label;         // The operator that it came from: MatMul "fc1".
    const union scalar *known; // Its elements, if the host has them.
    bool constant;             // It is the same in every job.
    bool is_result;            // It is stored in a buffer of the job's, or of a loop's.
    bool is_recomputed;        // See recomputed in builder.h.
    uint32_t id;               // Below the graph's node_count, so that tables can be indexed by it.
    const struct loop *loop;   // The innermost loop that repeats it, or NULL.
    // For fusing attention: set if the node is the softmax of `scores` along their last axis.
    struct {
        struct node *scores;
        bool zeroes_empty_rows;
    } softmax;
    const struct custom_gradient *custom_gradient; // NULL: its primitive's rule applies.
    const struct paged_cache *paged_cache;         // See attention.h. Only in a graph of one stage.
    struct node *unrounded;            // For lowering only. See onnx/excess_precision.h.
    const struct container *container; // For lowering only. See onnx/container.h.

    union {
        size_t input; // INPUT
        struct {      // WEIGHT and LITERAL. A literal without bytes has `known`.
            const void *bytes;
            size_t index;
            const struct digest *digest; // Of a weight's bytes.
        } data;
        const struct layout *layout;       // VIEW
        const struct block_matrix *blocks; // PACK_BLOCKS
        struct {
            int64_t step, extent;
        } gather; // GATHER
        int axis; // CONCAT
        struct {  // REDUCE, SCAN and SCATTER
            enum primitive by;
            axis_set axes;
            bool has_unique_indices; // Of a SCATTER, where they are in range.
        } combine;
        struct {
            int64_t depth;
            const struct sliding_window *window; // NULL for a plain product.
            int64_t whole_depth; // If not 0, each batch sums the next `depth` of this (split-K).
            const struct kernel_template *kernel; // Its template. NULL until a pass selects one.
            const struct tile *tile;              // If its template has a tiling.
            // The rest is for ATTENTION. See struct attention.
            double scale;
            bool zeroes_empty_rows, zeroes_nans, bias_is_mask, has_bias, has_ranges, has_pages;
        } matmul; // MATMUL and ATTENTION
        struct {
            int64_t width;
            bool descending;
            bool by_radix; // Its runs need not be sorted already. See passes/radix_sorts.c.
        } merge;           // MERGE: the length of the runs that are sorted already.
        struct {
            int cell; // An enum recurrent_cell.
            bool reversed;
            int64_t panel; // If not 0, its weights are packed in panels this wide.
        } recurrence;
        struct {
            int64_t trips;
            size_t carried;  // The number of its carried values.
        } repeat;            // LOOP_END
        size_t loop_value;   // LOOP_RESULT: an index into its loop's values.
        struct {             // PACK
            int64_t panel;   // Columns per panel, or 0 for rows padded to 16 bytes.
            bool in_triples; // Instead, as kernels/common/triples.cl describes.
        };
    };
};

typedef LIST(struct node *) node_list;

struct graph {
    struct arena arena;
    size_t set_aside_bytes; // The part of the arena for which headroom has been set aside.
    uint32_t node_count;
    const char *label;       // Given to new nodes, and to errors.
    bool quantizes_coarsely; // See coarse_codes in onnx/operators/quantization.c.
    jmp_buf *escape;
    struct error error;
    int64_t conflict[2]; // The two sizes that disagreed, if the error is of that kind.
};

// Runs `build`. False if it was cut short, by graph_fail or, with no error, by graph_escape.
bool graph_attempt(struct graph *graph, void (*build)(void *context), void *context);
_Noreturn void graph_escape(struct graph *graph);
_Noreturn void graph_fail(struct graph *graph, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Fails as invalid if two sizes that must be equal are not. Loading uses the two numbers to tell
// a graph that can never run from one that merely dislikes the sizes it was tried with.
void graph_match(struct graph *graph, int64_t a, int64_t b, const char *what,
                 const struct node *first, const struct node *second);
// Fails as invalid, for a reason that no choice of sizes could mend.
#define graph_refute(graph, ...)                                                                   \
    ((graph)->conflict[0] = -1, graph_fail(graph, CLD_INVALID, __VA_ARGS__))
void graph_deinit(struct graph *graph);

// Fails unless a tensor can have this shape.
void graph_check_shape(struct graph *graph, cld_type type, const struct shape *shape);
// Copies `draft` into the graph as it is. graph_add, in builder.h, also folds it.
struct node *graph_new_node(struct graph *graph, const struct node *draft);

// The nodes that `results` need, each after its operands. The list cannot be added to.
node_list graph_order(struct graph *graph, const node_list *results);
// As graph_order, but it follows the edges that `sources_of` gives instead of the operands.
node_list graph_order_by(struct graph *graph, const node_list *results,
                         node_list (*sources_of)(const struct node *node));

static inline int64_t count_of(const struct node *node) { return shape_count(&node->shape); }
// "[2,3]", for messages.
const char *shape_of(const struct node *node);

// What a kernel reads if it needs `node` in memory: returns the node under its views, and sets the
// layout that leads there.
struct node *memory_of(struct node *node, struct layout *layout);
// The layout that memory_of gives.
struct layout layout_in_memory(struct node *node);
// The node of which `node` is a mere reshaping, or else `node` itself.
struct node *under_reshapes(struct node *node);
// The number, if all of the node's elements are one known number. Otherwise NULL.
const union scalar *scalar_of(const struct node *node);
