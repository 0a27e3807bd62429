// Preloaded, this stands in for a system that has every group, as number 54321, and that lacks
// Landlock if $CLD_NO_LANDLOCK is set.
#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct group *getgrnam(const char *name) {
    (void)name;
    static struct group group = {.gr_gid = 54321};
    return &group;
}

// This wrapper cannot know how many arguments there are, and so reads past them.
__attribute__((no_sanitize_address)) long syscall(long sysno, ...) {
    if (sysno == SYS_landlock_create_ruleset && getenv("CLD_NO_LANDLOCK"))
        return errno = ENOSYS, -1;
    long words[6];
    va_list list;
    va_start(list, sysno);
    for (int i = 0; i < 6; i++) words[i] = va_arg(list, long);
    va_end(list);
    __typeof__(syscall) *real = dlsym(RTLD_NEXT, "syscall");
    return real(sysno, words[0], words[1], words[2], words[3], words[4], words[5]);
}
