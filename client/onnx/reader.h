// The ONNX reader works in three steps. file.c unpacks the model. body.c turns each of its graphs
// and functions into a body, whose names are resolved and whose nodes are in an order that can run.
// emit.c replays bodies as calls of libcld, a function once for each node that calls it.
//
// Errors are kept in the graph: every function here that returns false or NULL has failed the
// graph.
#pragma once

#include <stdbool.h>

#include "cld_onnx.h"
#include "onnx.pb-c.h"

// How deep subgraphs and function calls may nest together. Calls are inlined, so only subgraphs
// count towards the daemon's lower limit, MAX_BLOCK_NESTING.
enum { MAX_NESTING = 64 };

struct reader {
    cld_graph *graph;
    const char *path;  // NULL for a model in memory that has no folder.
    const void *bytes; // The model, if it is in memory.
    size_t file_size;
    Onnx__Model *model;

    struct function *functions; // Sorted by domain, name and overload.
    size_t subgraph_depth, call_depth;
    size_t inlined_size; // Roughly the bytes that the functions inlined so far take.
};

// Fails the graph with a message that begins with the file's name.
bool reader_fail(struct reader *reader, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool reader_is_ok(const struct reader *reader);
// The memory is zeroed, and released with free.
void *reader_allocate(struct reader *reader, size_t count, size_t size);
// Counts bytes that inlining adds, and fails past a limit: through nested functions, a small file
// could ask for a graph of any size.
bool reader_charge(struct reader *reader, size_t size);
// These go one level deeper, unless that is too deep. The caller comes back by decrementing
// `subgraph_depth` or `call_depth`.
bool reader_enter_subgraph(struct reader *reader);
bool reader_enter_call(struct reader *reader);
