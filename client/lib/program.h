// A program keeps what it was loaded from, so that any later connection can be given it again.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/arena.h"
#include "client/lib/handles.h"

enum { DIGEST_SIZE = 32 };

struct ports {
    cld_port *items;
    size_t count;
};

struct cld_program {
    struct remote remote;
    struct error error; // Of cld_load. A later failure to load belongs to the job that needed it.
    cld_client *client;
    struct arena arena;

    Cld__Load load;
    int constants; // A sealed memfd, or -1.
    bool pinned;   // The caller chose the device, so no other may stand in.
    const cld_device *device;
    Cld__Loaded *answer; // To the latest Load; NULL while that is awaited.

    struct ports inputs, outputs;
    char digest[2 * DIGEST_SIZE + 1];
};

// Loads the program unless the present connection has it. May let go of the lock.
bool program_open(cld_program *program, struct error *error);
bool program_take_answer(cld_client *client, Cld__Loaded **loaded);
