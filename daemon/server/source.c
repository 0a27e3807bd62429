#include "daemon/server/source.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/unpack.h"

struct source *source_new(Cld__Load *taken, struct frame *frame) {
    struct source *source = allocate(1, sizeof *source);
    *source = (struct source){1, taken, DEVICE_BIT(taken->device), .bytes = frame->size};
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
    // A job that is under way may still hold one.
    for (struct charge *charge; (charge = LIST_FIRST(&source->charges)); charge->listed = false)
        LIST_REMOVE(charge, link);
    while (source->fd_count) close(source->fds[--source->fd_count]);
    message_free(source->load);
    message_free(source->loaded);
    free(source->name);
    free(source);
}

struct charge *source_charge(struct source *source, struct account *account, struct error *error) {
    return charge_new(account, RESOURCE_HOST_MEMORY, source->bytes, &source->charges, error);
}

void source_accept(struct source *source, const Cld__Loaded *loaded) {
    uint8_t *bytes = allocate(cld__loaded__get_packed_size(loaded), 1);
    source->loaded = cld__loaded__unpack(NULL, cld__loaded__pack(loaded, bytes), bytes);
    free(bytes);
}
