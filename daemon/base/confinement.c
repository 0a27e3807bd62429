#include "daemon/base/confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/allocate.h"

static long landlock_version(void) {
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool confinement_is_possible(struct error *error) {
    if (landlock_version() < 1)
        return error_set(error, CLD_UNSUPPORTED, "Landlock is not available (%m)");
    return !syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(uint32_t){SECCOMP_RET_ERRNO}) ||
           error_set(error, CLD_UNSUPPORTED, "seccomp is not available (%m)");
}

// Files

#define MAY(right) LANDLOCK_ACCESS_FS_##right
#define MAY_TRUNCATE (UINT64_C(1) << 14) // Debian's headers are older than this right.
#define READING (MAY(READ_FILE) | MAY(READ_DIR))
#define RUNNING (READING | MAY(EXECUTE))
#define WRITING (READING | MAY(WRITE_FILE) | MAY_TRUNCATE)
#define OWNING                                                                                     \
    (RUNNING | WRITING | MAY(MAKE_REG) | MAY(MAKE_DIR) | MAY(REMOVE_FILE) | MAY(REMOVE_DIR) |      \
     MAY(REFER))

struct ruleset {
    int fd;
    uint64_t known; // The rights that this kernel can withhold.
};

// A path that does not exist needs no rule.
static void allow(const struct ruleset *rules, const char *path, uint64_t rights) {
    struct landlock_path_beneath_attr rule = {rights & rules->known,
                                              open(path, O_PATH | O_CLOEXEC)};
    struct stat file;
    if (rule.parent_fd < 0) return;
    if (!fstat(rule.parent_fd, &file) && !S_ISDIR(file.st_mode))
        rule.allowed_access &= ~MAY(READ_DIR);
    syscall(SYS_landlock_add_rule, rules->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    close(rule.parent_fd);
}

static void allow_all(const struct ruleset *rules, const char *pattern, uint64_t rights) {
    glob_t found = {0};
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) allow(rules, found.gl_pathv[i], rights);
    globfree(&found);
}

static void allow_variable(const struct ruleset *rules, const char *name) {
    struct arena arena = {0};
    const char *value = getenv(name);
    for (char *rest = value ? arena_format(&arena, "%s", value) : NULL; rest;)
        allow(rules, strsep(&rest, ":"), RUNNING);
    arena_deinit(&arena);
}

bool confine_files(const char *own_folder, bool devices, struct error *error) {
    long version = landlock_version();
    struct ruleset rules = {.known = (MAY(REFER) - 1) | (version >= 2 ? MAY(REFER) : 0) |
                                     (version >= 3 ? MAY_TRUNCATE : 0)};
    rules.fd = (int)syscall(SYS_landlock_create_ruleset, &rules.known, sizeof rules.known, 0);
    if (rules.fd < 0) return error_set(error, CLD_UNSUPPORTED, "Landlock is not available (%m)");
    allow_all(&rules,
              "{/usr/{bin,libexec,share,lib*,local/{bin,share,lib*}},/bin,/lib*,/opt/"
              "{rocm*,amdgpu*,intel}}",
              RUNNING);
    allow_all(&rules, "{/etc/{OpenCL,ld.so.cache},/sys,/proc/{self,cpuinfo,meminfo},/dev/urandom}",
              READING);
    allow_variable(&rules, "LD_LIBRARY_PATH");
    allow_variable(&rules, "OCL_ICD_VENDORS");
    allow(&rules, "/dev/null", WRITING);
    if (devices) {
        allow(&rules, "/proc/self/task",
              WRITING); // NVIDIA's driver must be able to name its threads.
        allow_all(&rules, "/dev/{dri,kfd,dxg,accel,mali*,nvidia*}", WRITING);
        allow_all(&rules, "/proc/{driver,devices,modules,sys}", READING);
    }
    allow(&rules, own_folder, OWNING);
    if (getenv(SCRATCH_VARIABLE)) allow(&rules, getenv(SCRATCH_VARIABLE), OWNING);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_landlock_restrict_self, rules.fd, 0))
        error_set(error, CLD_UNSUPPORTED, "Landlock is not available (%m)");
    close(rules.fd);
    return !error->status;
}

// System calls

// System calls that reach only the process's own memory and descriptors, or files that Landlock
// allows. A CPU's driver needs to start threads and to run a linker.
static const char harmless[] =
    "read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 "
    "sendmsg recvmsg poll ppoll eventfd2 memfd_create ftruncate fsync fdatasync flock getdents64 "
    "access faccessat faccessat2 stat lstat fstat newfstatat statx statfs fstatfs "
    "readlink readlinkat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 getcwd "
    "umask "
    "brk mmap munmap mremap mprotect madvise msync membarrier futex set_robust_list rseq "
    "set_tid_address arch_prctl sigaltstack rt_sigaction rt_sigprocmask rt_sigreturn "
    "restart_syscall clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday times "
    "sched_yield sched_getaffinity getcpu getpid gettid getppid getuid geteuid getgid getegid "
    "getrandom getrusage uname sysinfo vfork execve wait4 waitid exit exit_group";

static int allow_if(scmp_filter_ctx filter, int call, unsigned argument, uint64_t value) {
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(argument, SCMP_CMP_EQ, value));
}

// Refuses O_RDONLY
//
// O_TRUNC: before Linux 6.2, Landlock lets such an open empty any readable file.
static int allow_opening(scmp_filter_ctx filter, int call, unsigned flags) {
    static const uint64_t ways[][2] = {
        {O_ACCMODE | O_TRUNC, O_RDONLY}, {O_ACCMODE, O_WRONLY}, {O_ACCMODE, O_RDWR}};
    int failed = 0;
    for (size_t i = 0; i < LENGTH(ways); i++)
        failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                                   SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, ways[i][0], ways[i][1]));
    return failed;
}

static int add_rules(scmp_filter_ctx filter) {
    // The commands of fcntl that are allowed. F_SETOWN is not, since it sends signals.
    static const int commands[] = {F_GETFD, F_SETFD,         F_GETFL,    F_SETFL,
                                   F_DUPFD, F_DUPFD_CLOEXEC, F_ADD_SEALS};
    const uint64_t escapes = CLONE_PARENT | CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWPID |
                             CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    int failed = 0;
    char *names = duplicate(harmless, sizeof harmless);
    for (char *rest = names; rest;)
        failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                                   seccomp_syscall_resolve_name(strsep(&rest, " ")), 0);
    free(names);
    for (size_t i = 0; i < LENGTH(commands); i++)
        failed |= allow_if(filter, SCMP_SYS(fcntl), 1, commands[i]);
    failed |= allow_opening(filter, SCMP_SYS(open), 1) | allow_opening(filter, SCMP_SYS(openat), 2);
    failed |= allow_if(filter, SCMP_SYS(tgkill), 0, getpid());
    failed |= allow_if(filter, SCMP_SYS(prlimit64), 0, 0);
    failed |= allow_if(filter, SCMP_SYS(utimensat), 1, 0);
    failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                               SCMP_A0(SCMP_CMP_MASKED_EQ, escapes, 0));
    // The flags of clone3 lie in memory, where no filter can see them. On ENOSYS the C library
    // falls back to clone.
    return failed | seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
}

bool confine_syscalls(struct error *error) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    enum { AS_TREE = 2 }; // Every system call would otherwise walk the whole list.
    bool confined = filter && !seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, AS_TREE) &&
                    !add_rules(filter) && !seccomp_load(filter);
    seccomp_release(filter);
    return confined || error_set(error, CLD_UNSUPPORTED, "seccomp is not available");
}
