// Writes one launch: its text and, in step with it, its arguments.
//
// The text is a list of macros, then the prelude, then generated functions, then a file from
// kernels/ that holds the kernel itself. That file knows its arguments by the names given here.
#pragma once

#include "daemon/compiler/codegen/planner.h"
#include "daemon/compiler/ir/group.h"
#include "daemon/compiler/ir/product.h"

// The cost in flops that is assumed for a load that misses the cache, or for a function such as
// sin.
enum { SLOW_OPERATION = 512 };

// A buffer that an expression loads from.
struct load_argument {
    const struct node *node;
    const char *name;
    int64_t start;
};

struct writer {
    struct planner *planner;
    const struct group *group;
    struct launch launch;
    struct text macros, buffers, numbers, body;
    struct text arguments; // Of struct argument. An index has no size until `wide` is known.
    LIST(struct load_argument) loads;
    int lanes;         // Of the vectors in this kernel; 1 for none.
    uint32_t accessed; // A bit for each type that the kernel reads or writes.
    bool wide;         // Positions need 64 bits.
    bool uses_math, uses_header;
    bool has_coarse_math; // Formulas are to use gpu/coarse_math.cl.
};

void writer_init(struct writer *writer, struct planner *planner, const struct group *group,
                 const char *kind);
// Adds the launch to the plan, and releases the writer. `file` is NULL for a library call.
void writer_finish(struct writer *writer, const char *file);

static inline size_t argument_count(const struct writer *writer) {
    return writer->arguments.length / sizeof(struct argument);
}

// Text that lasts as long as the graph. The pattern may hold %s, %c, %d, %zu and %%.
const char *format(struct writer *writer, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));
// Each adds a #define to the kernel's text.
void define(struct writer *writer, const char *name, const char *value);
void define_number(struct writer *writer, const char *name, int64_t value);

// Each pass_ function adds an argument, and returns its name. pass_result adds the group's result
// as `out`, and pass_header the job's header.
const char *pass_index(struct writer *writer, const char *name, int64_t value);
const char *pass_scalar(struct writer *writer, const char *name, cld_type type, union scalar value);
const char *pass_buffer(struct writer *writer, const char *name, const struct node *node,
                        int64_t start);
const char *pass_result(struct writer *writer, int64_t start);
// A further node that the kernel writes.
void pass_target(struct writer *writer, const char *name, const struct node *node);
const char *pass_header(struct writer *writer);
// A buffer of `count` floats that only this launch uses.
const char *pass_scratch(struct writer *writer, const char *name, size_t count);
// One counter for each compute unit, as `counters`. A launch finds them zero and must leave them
// so. All launches in a stream share them.
const char *pass_counters(struct writer *writer);

// These three are for a kernel that learns its buffers' types at run time.
//
// Passes a copy of `size` bytes, a multiple of 8.
void pass_table(struct writer *writer, const char *name, const void *bytes, size_t size);
// After pass_table: passes a pointer that the kernel will not use, to a `type` of `size` bytes.
void pass_filler(struct writer *writer, const char *type, uint32_t size, const char *name);
// Passes the node's memory as bytes, or a filler for NULL. Returns the index of the buffer.
int32_t pass_bytes(struct writer *writer, const char *type, const char *name,
                   const struct node *node, int64_t start);

// Passes an operand that is in memory as NAME, with its strides as NAME_0, NAME_1..., and defines
// TYPE_NAME for the prelude's macros.
struct layout pass_operand(struct writer *writer, const char *name, struct node *operand);

// Passes the sizes of the batch axes, for common/batches.cl.
void pass_batch_sizes(struct writer *writer, const struct node *node);

// One work-group for each tile of a product's result.
void launch_tiles(struct writer *writer, struct product_sizes sizes, int height, int width,
                  size_t group_size);
// One work-item for each of `count` pieces of work, with a few to spare.
void launch_items(struct writer *writer, int64_t count);

// OpenCL C's name for a value of `type` in registers.
const char *value_type(cld_type type);
// The lanes of the target's vectors of `type`.
int lanes_for(const struct target *target, cld_type type);
