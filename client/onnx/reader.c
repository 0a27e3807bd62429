#include "client/onnx/reader.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/types.h"

// The bytes that inlining may add, on top of the file's own size.
enum { INLINING_ALLOWANCE = 256 << 20 };

bool reader_fail(struct reader *reader, cld_status status, const char *format, ...) {
    const char *subject = reader->path ? reader->path : "a model in memory";
    char *cause, *message;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&cause, format, arguments) < 0) cause = NULL;
    va_end(arguments);
    if (!cause || asprintf(&message, "%s: %s", subject, cause) < 0) message = NULL;
    cld_graph_fail(reader->graph, status, message);
    free(message);
    free(cause);
    return false;
}

bool reader_is_ok(const struct reader *reader) { return cld_graph_status(reader->graph) == CLD_OK; }

void *reader_allocate(struct reader *reader, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) reader_fail(reader, CLD_NO_MEMORY, "out of memory");
    return memory;
}

bool reader_charge(struct reader *reader, size_t size) {
    if (reader->call_depth) reader->inlined_size += size;
    return reader->inlined_size <= reader->file_size + INLINING_ALLOWANCE ||
           reader_fail(reader, CLD_UNSUPPORTED,
                       "its functions make too large a graph when inlined");
}

static bool descend(struct reader *reader, size_t *depth, size_t limit) {
    if (*depth == limit || reader->subgraph_depth + reader->call_depth == MAX_NESTING)
        return reader_fail(
            reader, CLD_UNSUPPORTED,
            "subgraphs and functions nest too deep: subgraphs may be no more than %d "
            "deep, and both together no more than %d deep",
            MAX_BLOCK_NESTING, MAX_NESTING);
    ++*depth;
    return true;
}

bool reader_enter_subgraph(struct reader *reader) {
    return descend(reader, &reader->subgraph_depth, MAX_BLOCK_NESTING);
}

bool reader_enter_call(struct reader *reader) {
    return descend(reader, &reader->call_depth, MAX_NESTING);
}
