#include "daemon/server/io/descriptors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/server/config/limits.h"

void descriptors_raise_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

uint64_t descriptors_capacity(void) {
    struct rlimit limit = {RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur > RESERVED_DESCRIPTORS ? limit.rlim_cur - RESERVED_DESCRIPTORS : 0;
}

// The kernel hands out the lowest free number, so a high number means that all below are taken.
bool descriptor_is_reserved(int fd) { return (uint64_t)fd >= descriptors_capacity(); }

// Asks for the seals first: on a file of any other kind, the later calls could block. A memfd of
// huge pages is refused because touching it faults once the pool of huge pages is empty.
static bool check_memfd(int fd, const char *what, int *seals, struct error *error) {
    struct statfs filesystem;
    *seals = fcntl(fd, F_GET_SEALS);
    if (*seals < 0 || fstatfs(fd, &filesystem) < 0 || filesystem.f_type != TMPFS_MAGIC)
        return error_set(error, CLD_INVALID, "%s is not an ordinary memfd", what);
    if (!(*seals & F_SEAL_SHRINK))
        return error_set(error, CLD_INVALID, "%s is not sealed against shrinking", what);
    return true;
}

static int access_mode(int fd) { return fcntl(fd, F_GETFL) & O_ACCMODE; }

bool descriptor_check_blob(int fd, struct error *error) {
    int seals;
    if (!check_memfd(fd, "a blob of constants", &seals, error)) return false;
    if (!(seals & F_SEAL_WRITE))
        return error_set(error, CLD_INVALID, "a blob of constants is not sealed against writing");
    if (access_mode(fd) == O_WRONLY)
        return error_set(error, CLD_INVALID, "a blob of constants is not readable");
    return true;
}

bool descriptor_check_shared(int fd, uint64_t size, struct error *error) {
    int seals;
    struct stat file = {0};
    if (!check_memfd(fd, "the shared memory", &seals, error)) return false;
    if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) || access_mode(fd) != O_RDWR)
        return error_set(error, CLD_INVALID, "the shared memory is not writable");
    if (fstat(fd, &file) < 0 || (uint64_t)file.st_size < size)
        return error_set(error, CLD_INVALID,
                         "the shared memory has %jd bytes, not the %" PRIu64 " declared",
                         (intmax_t)file.st_size, size);
    return true;
}
