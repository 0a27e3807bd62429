#include "daemon/server/objects/stored_program.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/unpack.h"

struct stored_program *stored_program_new(struct account *loader, Cld__Load *taken,
                                          struct frame *frame) {
    struct stored_program *program = allocate(1, sizeof *program);
    *program = (struct stored_program){1, taken, DEVICE_BIT(taken->device), .loader = loader,
                                       .bytes = frame->size};
    loader->descriptors += frame->fd_count;
    for (size_t i = 0; i < taken->n_more_devices; i++)
        program->devices |= DEVICE_BIT(taken->more_devices[i]);
    for (; program->fd_count < frame->fd_count; program->fd_count++) {
        struct stat file = {0};
        fstat(program->fds[program->fd_count] = frame->fds[program->fd_count], &file);
        program->bytes += MIN((uint64_t)file.st_size, UINT64_MAX / (2 * FRAME_MAX_FDS));
    }
    frame->fd_count = 0;
    return program;
}

struct stored_program *stored_program_ref(struct stored_program *program) {
    program->references++;
    return program;
}

void stored_program_unref(struct stored_program *program) {
    if (!program || --program->references) return;
    if (program->name) LIST_REMOVE(program, link);
    charges_deinit(&program->charges); // A job that is under way may still hold a charge.
    program->loader->descriptors -= program->fd_count;
    while (program->fd_count) close(program->fds[--program->fd_count]);
    for (size_t i = 0; i < FRAME_MAX_FDS; i++) remote_buffer_drop(&program->blobs[i]);
    message_free(program->load);
    message_free(program->loaded);
    free(program->name);
    free(program);
}

// An uploaded blob can be part of many programs, and an account pays for it once.
struct charge *stored_program_charge(struct stored_program *program, struct account *account,
                                     struct error *error) {
    uint64_t bytes = program->bytes;
    size_t count = 0;
    while (count < FRAME_MAX_FDS && program->blobs[count]) bytes -= program->blobs[count++]->size;
    struct charge *charge =
        charge_new(account, RESOURCE_HOST_MEMORY, bytes, &program->charges, error);
    while (charge && charge->part_count < count) {
        struct charge *part =
            remote_buffer_charge(program->blobs[charge->part_count], account, error);
        if (part) charge_add_part(charge, part);
        else charge_drop(&charge);
    }
    return charge;
}

bool stored_program_move_to_file(struct stored_program *program, const Cld__WeightFile *file,
                                 int fd) {
    const Cld__Loaded *loaded = program->loaded;
    if (program->is_in_file || program->fd_count != 1 || !loaded ||
        loaded->digest.len != file->digest.len ||
        memcmp(loaded->digest.data, file->digest.data, file->digest.len) != 0)
        return false;
    return program->is_in_file = dup3(fd, program->fds[0], O_CLOEXEC) >= 0;
}

void stored_program_accept(struct stored_program *program, const Cld__Loaded *loaded) {
    program->loaded = message_copy(&loaded->base);
}
