#include "client/lib/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CONSTANT_ALIGNMENT = 64, FIXED_SIZE = F_SEAL_SHRINK | F_SEAL_GROW };

// Growing a file past the process's limit would raise SIGXFSZ.
static bool within_file_limit(size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || size <= limit.rlim_cur) return true;
    errno = EFBIG;
    return false;
}

static int memfd_new(const char *name) {
    return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

int memfd_of_size(size_t size, struct error *error) {
    int fd = within_file_limit(size) ? memfd_new("cld-shared") : -1;
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, FIXED_SIZE) == 0)
        return fd;
    error_from_system(error, "make shared memory");
    if (fd >= 0) close(fd);
    return -1;
}

static bool copy_file(int target, int source, size_t size) {
    for (off_t offset = 0; (size_t)offset < size;)
        if (TEMP_FAILURE_RETRY(sendfile(target, source, &offset, size - (size_t)offset)) <= 0)
            return false;
    return true;
}

int memfd_copy_of(int file, struct error *error) {
    struct stat status;
    int fd = fstat(file, &status) == 0 && within_file_limit((size_t)status.st_size)
                 ? memfd_new("cld-constants")
                 : -1;
    if (fd >= 0 && copy_file(fd, file, (size_t)status.st_size) &&
        fcntl(fd, F_ADD_SEALS, FIXED_SIZE | F_SEAL_WRITE) == 0)
        return fd;
    error_from_system(error, "read the constants back from the disk");
    if (fd >= 0) close(fd);
    return -1;
}

static bool write_at(int fd, const char *bytes, size_t size, size_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t part =
            TEMP_FAILURE_RETRY(pwrite(fd, bytes + done, size - done, (off_t)(offset + done)));
        if (part <= 0) return false;
        done += (size_t)part;
    }
    return true;
}

static bool make_writable(struct blob *blob) {
    if (blob->fd >= 0 && !blob->sealed && blob->writer == getpid()) return true;
    int fd = memfd_new("cld-constants");
    if (fd < 0) return false;
    if (!copy_file(fd, blob->fd, blob->size)) {
        close(fd);
        return false;
    }
    blob_deinit(blob);
    *blob = (struct blob){.fd = fd, .size = blob->size, .writer = getpid()};
    return true;
}

bool blob_append(struct blob *blob, const void *bytes, size_t size, uint64_t *offset,
                 struct error *error) {
    size_t start = roundup(blob->size, CONSTANT_ALIGNMENT);
    if (!within_file_limit(start + size) || !make_writable(blob) ||
        !write_at(blob->fd, bytes, size, start))
        return error_from_system(error, "store a constant");
    blob->size = start + size;
    *offset = start;
    return true;
}

bool blob_seal(struct blob *blob, int *fd, struct error *error) {
    *fd = -1;
    if (blob->fd < 0) return true;
    if (!blob->sealed)
        blob->sealed =
            make_writable(blob) && fcntl(blob->fd, F_ADD_SEALS, FIXED_SIZE | F_SEAL_WRITE) == 0;
    if (blob->sealed) *fd = fcntl(blob->fd, F_DUPFD_CLOEXEC, 0);
    return *fd >= 0 || error_from_system(error, "seal the constants");
}

void blob_deinit(struct blob *blob) {
    if (blob->fd >= 0) close(blob->fd);
    blob->fd = -1;
}
