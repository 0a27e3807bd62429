#include "daemon/worker/programs/weight_file.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

// Pages cannot be dropped until they are written, and remapping stalls the jobs' page faults. So
// both go by pieces.
enum { PIECE = 16 << 20 };

static size_t end_of_constants(const struct model *model) {
    size_t end = 0;
    for (size_t i = 0; i < model->graph->n_constants; i++) {
        const Cld__Constant *constant = model->graph->constants[i];
        if (constant->blob) end = MAX(end, constant->offset + model->values[constant->value].size);
    }
    return end;
}

// A tenth of the file system stays free, and so does as much again as the file takes.
static bool has_room(const char *folder, size_t size) {
    struct statfs disk;
    struct rlimit limit;
    if (statfs(folder, &disk) || disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC ||
        getrlimit(RLIMIT_FSIZE, &limit) || size > limit.rlim_cur)
        return false;
    return disk.f_blocks / 10 + 2 * CEIL_DIV(size, (size_t)disk.f_frsize) <= disk.f_bavail;
}

struct new_file {
    int writer, reader;
    size_t unsynced; // Bytes.
};

// Clients get the reader. The mode keeps them from opening the file again for writing.
static bool open_unlinked(const char *folder, struct new_file *file) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/weights-XXXXXX", folder);
    if ((file->writer = mkostemp(path, O_CLOEXEC)) < 0) return false;
    file->reader = open(path, O_RDONLY | O_CLOEXEC);
    return !unlink(path) && file->reader >= 0 && !fchmod(file->writer, S_IRUSR);
}

static bool write_range(struct new_file *file, struct blob blob, size_t start, size_t end) {
    while (start < end) {
        ssize_t written =
            pwrite(file->writer, blob.bytes + start, MIN(end - start, PIECE), (off_t)start);
        if (written <= 0) return false;
        start += (size_t)written;
        if ((file->unsynced += (size_t)written) < PIECE) continue;
        if (fdatasync(file->writer)) return false;
        file->unsynced = 0;
    }
    return true;
}

// Every client that loads an equal program gets the file. The bytes between the constants do not
// count towards that equality, so they are left out.
static bool write_constants(struct new_file *file, const struct model *model, struct blob blob) {
    for (size_t i = 0; i < model->graph->n_constants; i++) {
        const Cld__Constant *constant = model->graph->constants[i];
        size_t end = constant->offset + model->values[constant->value].size;
        if (constant->blob && !write_range(file, blob, constant->offset, end)) return false;
    }
    return !fdatasync(file->writer);
}

// Other threads may be reading the constants, and see the same bytes throughout.
static bool map_in_place(int fd, struct blob blob) {
    char *mapped = mmap(NULL, blob.size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapped == MAP_FAILED) return false;
    for (size_t at = 0; at < blob.size; at += PIECE) {
        size_t size = MIN(blob.size - at, PIECE);
        if (mremap(mapped + at, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, blob.bytes + at) !=
            MAP_FAILED)
            continue;
        munmap(mapped + at, blob.size - at);
        return false;
    }
    return true;
}

int weight_file_create(const char *folder, const struct model *model, struct blob blob) {
    struct new_file file = {-1, -1};
    size_t size = end_of_constants(model);
    bool created = has_room(folder, size) && open_unlinked(folder, &file) &&
                   !ftruncate(file.writer, (off_t)size) && write_constants(&file, model, blob) &&
                   map_in_place(file.reader, blob);
    if (file.writer >= 0) close(file.writer);
    if (!created && file.reader >= 0) close(file.reader);
    return created ? file.reader : -1;
}
