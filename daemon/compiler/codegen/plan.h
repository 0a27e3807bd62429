// A plan is one stage of a program for one set of shapes: buffers, and a flat list of launches,
// ranges of which may repeat. It is plain data, made with no device at hand.
//
// Sizes, strides and scalars are all kernel arguments, so a kernel's text depends only on the form
// of its work, and a new shape seldom needs a new kernel.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/base/text.h"
#include "daemon/compiler/codegen/target.h"
#include "daemon/compiler/ir/graph.h"
#include "daemon/compiler/ir/recurrence.h"

enum buffer_kind {
    BUFFER_VALUE,    // One of the job's values, by index.
    BUFFER_RESULT,   // One of the plan's results, by index.
    BUFFER_SCRATCH,  // At an offset in one of the job's scratch blocks, by index.
    BUFFER_HEADER,   // At an offset in the job's header.
    BUFFER_CONSTANT, // The same in every job: given as bytes, or computed by the setup launches.
};

// Written before a job starts, and read back if the plan has checks. kernels/common/prelude.cl has
// the same struct.
struct job_header {
    uint32_t failed_check; // 1 + an index into `checks`.
    uint32_t unused;
    int64_t index, size; // The bad index, and the size of its dimension.
    uint64_t nonce;
};

// How a buffer's offset changes with the trips of a loop. See loop_layout.h.
struct motion {
    int64_t step;    // Bytes, for each trip.
    int depth;       // Of the loop.
    bool alternates; // Every second trip steps back.
};

struct buffer {
    enum buffer_kind kind;
    size_t size;
    size_t index, offset;
    const void *bytes;       // Of a constant. NULL if the setup launches compute it.
    bool bytes_outlive_plan; // The bytes are the model's.
    struct digest key;       // Constants, of any programs, are equal if their keys are.
    size_t stream_stride;    // If launches write the constant: the size of each stream's part.
    int32_t whole;           // If not 0, 1 + the index of the scratch buffer that it is a part of.
    struct motion motion;
};

enum { NOT_A_BUFFER = -1 };

// A kernel takes its buffers, and then one struct with every argument's value in turn.
struct argument {
    int32_t buffer;
    uint32_t size; // Of the value, or of one element of the buffer.
    int64_t value; // The value's bytes, or the element of the buffer at which to start.
};

struct library_operand {
    bool transposed;
    size_t line_stride, batch_stride;
};

// A call to CLBlast, whose launch has the arguments a, b and c.
struct library_product {
    cld_type type;
    size_t rows, columns, depth;
    size_t block_rows, block_columns, block_depth; // Its launch has a group for each block.
    struct library_operand a, b;
};

// The launches from `first` up to `end` run `trips` times over.
struct plan_loop {
    struct plan_loop *outer;
    int depth;
    int64_t trips;
    size_t first, end;
    LIST(int32_t) stacks; // The buffers to which each trip adds a row.
};

struct launch {
    const char *kind, *label;
    const char *source; // See kernel_source.h. Equal texts in one plan are one pointer.
    const struct library_product *library; // Instead of `source`.
    size_t groups, group_size;
    size_t rounds; // Sequential work runs all its groups once for each round, in order.
    LIST(struct argument) arguments;
    int32_t writes;               // The buffer of its result.
    const struct plan_loop *loop; // The innermost loop that repeats it, or NULL.
    double flops, bytes;
    double slow_flops;  // What its slowest operations could cost beyond `flops`.
    bool varies;        // Its time depends widely on its data, so a quick run proves nothing.
    bool is_plain_copy; // It copies the whole buffer of its first argument. See updates.h.
    bool on_tensor_cores;
    use_set use; // The bit of its template, or 0.
    int tile;    // The number of the template's tile, or 0.
};

typedef LIST(struct launch) launch_list;

// A piece is one work-group in one round. A launch can be cut between any two pieces.
static inline size_t launch_pieces(const struct launch *launch) {
    return launch->rounds * launch->groups;
}

// How many times the launch runs in a job.
static inline double launch_repeats(const struct launch *launch) {
    double repeats = 1;
    for (const struct plan_loop *loop = launch->loop; loop; loop = loop->outer)
        repeats *= (double)loop->trips;
    return repeats;
}

struct result {
    cld_type type;
    struct shape shape;
    size_t size;
    // If not 0, 1 + the job's value that the launches update to make the result. The result's
    // buffer must start as a copy of that value, or be the value's own.
    size_t origin;
};

// A driver can limit one allocation to a small part of the device's memory.
enum { MOST_SCRATCH_BLOCKS = 16 };

struct plan {
    struct arena arena;
    struct arena setup_arena; // For `setup`, which a cached plan need not keep.
    LIST(struct buffer) buffers;
    launch_list setup;              // They compute constants, once.
    launch_list launches;           // They run in every job.
    LIST(struct plan_loop *) loops; // Each comes before the loops inside it.
    LIST(struct result) results;
    LIST(const char *) checks;                  // The label of each check of an index.
    size_t scratch_size;                        // Of all its blocks.
    size_t scratch_blocks[MOST_SCRATCH_BLOCKS]; // Their sizes, or 0.
    size_t constant_bytes;                      // Of the constants that jobs read.
    LIST(struct recurrence_form) recurrences;   // The layers that would test its recurrent kernels.
    bool uses_header;
    bool is_provisional; // The interpreter stands in for some of its kernels.
    // These two are set only if the interpreter may stand in.
    bool awaits_compiler;   // Some kernel is neither compiled nor interpreted.
    use_set awaits_packing; // The templates that read what such a kernel packs.
};

// plan_init is in compile.h.
static inline void plan_deinit(struct plan *plan) {
    arena_deinit(&plan->arena);
    arena_deinit(&plan->setup_arena);
}

void plan_print(struct text *text, const struct plan *plan);
void plan_print_kernels(struct text *text, const struct plan *plan);
