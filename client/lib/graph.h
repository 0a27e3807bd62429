// A graph is built directly as the message that will carry it. It belongs to one thread, so nothing
// here needs the client's lock. After its first error it ignores every call.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/arena.h"
#include "client/lib/memfd.h"

struct open_block {
    struct open_block *outer; // NULL for the program itself.
    cld_block index;
    Cld__Block *message;
};

struct cld_graph {
    struct error error;
    cld_client *client;
    struct arena arena;
    Cld__Graph message;
    struct open_block *current;
    struct blob blob;
    size_t inline_bytes; // The size of the constants that are in the message itself.
};

static inline bool graph_is_ok(const cld_graph *graph) {
    return graph && graph->error.status == CLD_OK;
}

// A new message at the end of a repeated field, or NULL.
void *graph_append(cld_graph *graph, const ProtobufCMessageDescriptor *descriptor,
                   void *array_address, size_t *count);
#define GRAPH_APPEND(graph, kind, parent, field)                                                   \
    graph_append(graph, &cld__##kind##__descriptor, &(parent)->field, &(parent)->n_##field)

// Fails the graph unless `value` is one of its values. The error message begins with `user`.
bool graph_check_value(cld_graph *graph, cld_value value, const char *user);
// Fails the graph if there are items but no array.
bool graph_check_array(cld_graph *graph, size_t count, const void *items, const char *user);
