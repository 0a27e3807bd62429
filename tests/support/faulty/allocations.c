// Preloaded, this counts the allocations of each process while the file $CLD_ALLOCATIONS/counting
// begins with a 1. It adds a byte to the file $CLD_ALLOCATIONS/PID for each. Those that an OpenCL
// driver makes for itself are left out.
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");

static const volatile char *switch_byte;
static _Thread_local bool is_noting;

static int open_in_folder(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("CLD_ALLOCATIONS"), name);
    return open(path, flags | O_CLOEXEC, 0600);
}

__attribute__((constructor)) static void map_switch(void) {
    backtrace((void *[1]){0}, 1); // The first call allocates.
    int fd = open_in_folder("counting", O_RDONLY);
    void *mapped = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
    if (mapped != MAP_FAILED) switch_byte = mapped;
    close(fd);
}

// Goes up the stack to the first caller that is not a library which cld itself allocates through.
static bool is_cld_calling(void) {
    void *callers[16];
    for (int i = 0, count = backtrace(callers, 16); i < count; i++) {
        Dl_info info;
        const char *file = dladdr(callers[i], &info) ? basename(info.dli_fname) : "";
        if (strstr("liballocations.so libc.so.6 libprotobuf-c.so.1 libuv.so.1", file)) continue;
        return strstr(file, "cld");
    }
    return false;
}

static void note(void) {
    if (!switch_byte || *switch_byte != '1' || is_noting) return;
    is_noting = true;
    if (is_cld_calling()) {
        char pid[16];
        snprintf(pid, sizeof pid, "%d", getpid());
        int fd = open_in_folder(pid, O_WRONLY | O_CREAT | O_APPEND);
        if (write(fd, ".", 1) != 1) abort();
        close(fd);
    }
    is_noting = false;
}

void *malloc(size_t size) { return note(), real_malloc(size); }

void *calloc(size_t nmemb, size_t size) { return note(), real_calloc(nmemb, size); }

void *realloc(void *ptr, size_t size) { return note(), real_realloc(ptr, size); }
