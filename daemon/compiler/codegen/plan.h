// A plan is one stage of a program for one set of shapes: buffers, and a flat list of launches.
// It is plain data, made with no device at hand.
//
// Sizes, strides and scalars are all kernel arguments, so a kernel's text depends only on the form
// of its work, and a new shape seldom needs a new kernel.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/base/text.h"
#include "daemon/compiler/codegen/target.h"
#include "daemon/compiler/ir/graph.h"

enum buffer_kind {
    BUFFER_VALUE,    // One of the job's values, by index.
    BUFFER_RESULT,   // One of the plan's results, by index.
    BUFFER_SCRATCH,  // At an offset in the job's scratch block.
    BUFFER_HEADER,   // At an offset in the job's header.
    BUFFER_CONSTANT, // The same in every job: given as bytes, or computed once by the setup
                     // launches.
};

// Written before a job starts, and read back if the plan has checks. kernels/common/prelude.cl has
// a twin.
struct job_header {
    uint32_t failed_check; // 1 + an index into `checks`.
    uint32_t unused;
    int64_t index, size; // What it found.
    uint64_t nonce;
};

struct buffer {
    enum buffer_kind kind;
    size_t size;
    size_t index, offset;
    const void *bytes;
    bool bytes_outlive_plan; // They are the model's.
    struct digest key;       // Fixed buffers, of any programs, are equal if their keys are.
    size_t stream_stride;    // Where launches write a fixed buffer, each lane has a part of it.
};

enum { NOT_A_BUFFER = -1 };

// A kernel takes its buffers, and then one struct with every argument's value in turn.
struct argument {
    int32_t buffer;
    uint32_t size; // Of the value, or of one element of the buffer.
    int64_t value; // Its bytes, or the element at which to start.
};

// A call to CLBlast, whose launch has the arguments a, b and c.
struct library_product {
    cld_type type;
    size_t rows, columns, depth;
    size_t block_rows, block_columns, block_depth; // Its launch has a group for each block.
    struct {
        bool transposed;
        size_t line_stride, batch_stride;
    } a, b;
};

struct launch {
    const char *kind, *label;
    const char *source;                    // See source.h. Equal texts in one plan are one pointer.
    const struct library_product *library; // Instead of `source`.
    size_t groups, group_size;
    size_t rounds; // Sequential work runs all its groups once for each round, in order.
    LIST(struct argument) arguments;
    int32_t writes;
    double flops, bytes;
    double slow_flops; // As many more as its slowest operations could be worth.
    bool varies;       // Its time depends widely on its data, so a quick run proves nothing.
    bool on_tensor_cores;
};

typedef LIST(struct launch) launch_list;

// A launch can be cut between any two of its pieces.
static inline size_t launch_pieces(const struct launch *launch) {
    return launch->rounds * launch->groups;
}

struct result {
    cld_type type;
    struct shape shape;
    size_t size;
};

struct plan {
    struct arena arena;
    LIST(struct buffer) buffers;
    launch_list setup, launches;
    LIST(struct result) results;
    LIST(const char *) checks; // The label of each check of an index.
    size_t scratch_size;
    size_t constant_bytes; // Of the fixed buffers that jobs use.
    bool uses_header;
};

// plan_init is in compile.h.
static inline void plan_deinit(struct plan *plan) { arena_deinit(&plan->arena); }

void plan_print(struct text *text, const struct plan *plan);
void plan_print_kernels(struct text *text, const struct plan *plan);
