// A program keeps what it was loaded from, so that any later connection can be given it again.
#pragma once

#include "cld.pb-c.h"
#include "cld_kernel.h"
#include "client/lib/arena.h"
#include "client/lib/handles.h"

enum { DIGEST_SIZE = 32, DIGEST_TEXT_SIZE = 2 * DIGEST_SIZE + 1 };

struct ports {
    cld_port *items;
    size_t count;
};

struct cld_program {
    struct remote remote;
    // The error of the first load. A later failure to load belongs to the job that needed the
    // program.
    struct error error;
    cld_client *client;
    struct arena arena;

    Cld__Load load;      // The request that loads the program: with a graph, or else a name.
    const char *devices; // The `devices` option, or NULL.
    int constants;       // A sealed memfd, or -1.
    bool in_file;        // `constants` is the daemon's file in place of the memfd.
    bool pinned;         // The caller chose the device, so no other may stand in.
    const cld_device *device;
    Cld__Loaded *answer; // The answer to the latest Load; NULL while it is awaited.

    struct ports inputs, outputs;
    struct property {
        const char *key, *value;
    } * metadata;
    size_t metadata_count;
    const char *log; // The build log, or NULL.
    cld_kernel_info *kernels;
    size_t kernel_count;
    uint8_t digest[DIGEST_SIZE];
    char digest_text[DIGEST_TEXT_SIZE];
};

// program_new and program_open_first are called without the lock. program_open_first chooses the
// device, loads the program for the first time, and waits for the answer.
cld_program *program_new(cld_client *client);
void program_open_first(cld_program *program, const char *selector);
// Keeps the build log and the kernels' signatures from a Loaded.
void program_keep_build(cld_program *program, const Cld__Loaded *answer);

// Loads the program unless the present connection has it. May release the lock.
bool program_open(cld_program *program, struct error *error);
bool program_take_answer(cld_client *client, Cld__Loaded **loaded);
void program_take_weight_file(cld_client *client, const Cld__WeightFile *file, int fd);

void spell_digest(char text[DIGEST_TEXT_SIZE], ProtobufCBinaryData digest);
