#include "daemon/server/objects/stored_program.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/unpack.h"

struct source *source_new(struct account *loader, Cld__Load *taken, struct frame *frame) {
    struct source *source = allocate(1, sizeof *source);
    *source = (struct source){1, taken, DEVICE_BIT(taken->device), .loader = loader,
                              .bytes = frame->size};
    loader->descriptors += frame->fd_count;
    for (size_t i = 0; i < taken->n_more_devices; i++)
        source->devices |= DEVICE_BIT(taken->more_devices[i]);
    for (; source->fd_count < frame->fd_count; source->fd_count++) {
        struct stat file = {0};
        fstat(source->fds[source->fd_count] = frame->fds[source->fd_count], &file);
        source->bytes += MIN((uint64_t)file.st_size, UINT64_MAX / (2 * FRAME_MAX_FDS));
    }
    frame->fd_count = 0;
    return source;
}

struct source *source_ref(struct source *source) {
    source->references++;
    return source;
}

void source_unref(struct source *source) {
    if (!source || --source->references) return;
    if (source->name) LIST_REMOVE(source, link);
    charges_deinit(&source->charges); // A job that is under way may still hold one.
    source->loader->descriptors -= source->fd_count;
    while (source->fd_count) close(source->fds[--source->fd_count]);
    for (size_t i = 0; i < FRAME_MAX_FDS; i++) buffer_drop(&source->blobs[i]);
    message_free(source->load);
    message_free(source->loaded);
    free(source->name);
    free(source);
}

// An uploaded blob can be behind many sources, and an account pays for it once.
struct charge *source_charge(struct source *source, struct account *account, struct error *error) {
    uint64_t bytes = source->bytes;
    size_t count = 0;
    while (count < FRAME_MAX_FDS && source->blobs[count]) bytes -= source->blobs[count++]->size;
    struct charge *charge =
        charge_new(account, RESOURCE_HOST_MEMORY, bytes, &source->charges, error);
    while (charge && charge->part_count < count) {
        struct charge *part = buffer_charge(source->blobs[charge->part_count], account, error);
        if (part) charge_add_part(charge, part);
        else charge_drop(&charge);
    }
    return charge;
}

void source_accept(struct source *source, const Cld__Loaded *loaded) {
    source->loaded = message_copy(&loaded->base);
}
