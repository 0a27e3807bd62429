// What a program is loaded from, kept so that any worker can be given it. A name, and all who have
// opened it, share one source.
#pragma once

#include "cld.pb-c.h"
#include "daemon/server/objects/remote_buffers.h"
#include "proto/channel.h"

struct source {
    unsigned references;
    Cld__Load *load;
    uint64_t devices;
    int fds[FRAME_MAX_FDS];
    size_t fd_count;
    struct account *loader;              // The descriptors count as its own.
    struct buffer *blobs[FRAME_MAX_FDS]; // Behind the descriptors, if they were uploaded.
    uint64_t bytes;
    struct charges charges;
    Cld__Loaded *loaded; // NULL until a worker has accepted it.
    bool has_succeeded;  // In some job.

    // Once it has been published.
    char *name;
    const struct account *publisher;
    LIST_ENTRY(source) link;
};

// Takes the request, and the frame's descriptors, which have been checked.
struct source *source_new(struct account *loader, Cld__Load *taken, struct frame *frame);
struct source *source_ref(struct source *source);
void source_unref(struct source *source);

// For its host memory.
struct charge *source_charge(struct source *source, struct account *account, struct error *error);
void source_accept(struct source *source, const Cld__Loaded *loaded);
