// A program's Load request and its constants, kept so that any worker can be sent the program. A
// published name and all clients that have opened it share one stored program.
#pragma once

#include "cld.pb-c.h"
#include "daemon/server/objects/remote_buffers.h"
#include "proto/channel.h"

struct stored_program {
    unsigned references;
    Cld__Load *load;
    uint64_t devices;       // The devices on which it may run.
    int fds[FRAME_MAX_FDS]; // The blobs of its constants.
    size_t fd_count;
    bool is_in_file;        // The only blob is a worker's file by now, and no memfd.
    struct account *loader; // The account that the descriptors count against.
    struct remote_buffer *blobs[FRAME_MAX_FDS]; // The same blobs, if a remote client uploaded them.
    uint64_t bytes;
    struct charges charges;
    Cld__Loaded *loaded; // A worker's answer. NULL until a worker has accepted the program.
    bool has_succeeded;  // Some job has run it to the end.

    // Set when the program is first published.
    char *name;
    const struct account *publisher;
    LIST_ENTRY(stored_program) link;
};

// Takes the request, and the frame's descriptors, which have been checked.
struct stored_program *stored_program_new(struct account *loader, Cld__Load *taken,
                                          struct frame *frame);
struct stored_program *stored_program_ref(struct stored_program *program);
void stored_program_unref(struct stored_program *program);

// Charges an account for the program's host memory, once however many of its clients hold it.
struct charge *stored_program_charge(struct stored_program *program, struct account *account,
                                     struct error *error);
// If the worker's file is of this program, its descriptor takes the place of the program's memfd.
// Returns whether it has.
bool stored_program_move_to_file(struct stored_program *program, const Cld__WeightFile *file,
                                 int fd);
// Keeps a copy of the answer of the worker that accepted the program.
void stored_program_accept(struct stored_program *program, const Cld__Loaded *loaded);
