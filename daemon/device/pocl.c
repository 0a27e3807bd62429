#include "daemon/device/pocl.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/allocate.h"
#include "daemon/base/text.h"
#include "daemon/device/filesystem.h"
#include "daemon/device/scratch.h"

// A binary's header, from PoCL's lib/CL/pocl_binary.c.
#define MAGIC "poclbin"
enum { VERSION_AT = 16, OLDEST_VERSION = 8, NEWEST_VERSION = 11, NAME_SIZE = 41 };

// PoCL 3.1 counts each launch twice, and so almost never closes a kernel's library. Its other
// releases keep the 128 used last.
static bool cld_closes_libraries;

bool pocl_detect(const Cld__Device *description) {
    bool is_pocl = description->kind == CLD__DEVICE_KIND__DEVICE_KIND_CPU &&
                   strstr(description->platform, "Portable Computing Language");
    cld_closes_libraries = is_pocl && strncmp(description->driver, "3.1", strlen("3.1")) == 0;
    return is_pocl;
}

bool pocl_convention_is_known(const Cld__Device *description) {
    long release = strtol(description->driver, NULL, 10);
    return release == 3 || release == 7;
}

// The offset of the binary's name, or 0 if the format is unknown.
static size_t name_offset(const char *binary, size_t size) {
    uint32_t version;
    if (size < VERSION_AT + sizeof version || memcmp(binary, MAGIC, sizeof MAGIC) != 0) return 0;
    memcpy(&version, binary + VERSION_AT, sizeof version);
    size_t offset = version == OLDEST_VERSION ? 32 : 36;
    bool known = version >= OLDEST_VERSION && version <= NEWEST_VERSION;
    return known && size >= offset + NAME_SIZE ? offset : 0;
}

bool pocl_can_rename(const void *binary, size_t size) { return name_offset(binary, size); }

uint64_t pocl_rename(void *binary, size_t size) {
    static _Atomic uint64_t last_number;
    size_t offset = name_offset(binary, size);
    if (!offset) return 0;
    uint64_t number = ++last_number;
    char *name = memset((char *)binary + offset, 0, NAME_SIZE);
    snprintf(name, NAME_SIZE, LOADED_FOLDER "/%" PRIu64, number);
    return number;
}

// Libraries

typedef int library_closer(void *handle);

static library_closer *real_dlclose(void) { return (library_closer *)dlsym(RTLD_NEXT, "dlclose"); }

// Interposes on the C library's dlclose. PoCL keeps the handles of the libraries that cld has
// closed. It never runs them again, since their names do not recur, but it may try to close one.
__attribute__((visibility("default"))) int dlclose(void *handle) {
    return cld_closes_libraries ? 0 : real_dlclose()(handle);
}

// "0-0-0" is the library for work-groups of any size.
void *pocl_open_kernel(const char *folder, uint64_t number, const char *name, void **library) {
    struct arena arena = {0};
    *library = dlopen(arena_format(&arena, "%s/" LOADED_FOLDER "/%" PRIu64 "/%s/0-0-0/%s.so",
                                   folder, number, name, name),
                      RTLD_NOW);
    void *function =
        *library ? dlsym(*library, arena_format(&arena, "_pocl_kernel_%s_workgroup", name)) : NULL;
    arena_deinit(&arena);
    return function;
}

struct library_search {
    struct arena arena;
    const char *prefix, *except; // Of the paths to find, and to skip. `except` may be NULL.
    LIST(const char *) paths;
};

static int note_library(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    struct library_search *search = context;
    const char *path = library->dlpi_name;
    if (starts_with(path, search->prefix) && !(search->except && starts_with(path, search->except)))
        LIST_ADD(&search->arena, search->paths, arena_format(&search->arena, "%s", path));
    return 0;
}

// Closes each library as often as PoCL has opened it, which is once more for each launch that was
// larger than all before.
static void close_libraries(struct library_search *search) {
    enum { MOST_OPENINGS = 1 << 20 };
    library_closer *close_once = real_dlclose();
    if (cld_closes_libraries) dl_iterate_phdr(note_library, search);
    for (size_t i = 0; i < search->paths.count; i++) {
        void *handle;
        for (int n = 0; n < MOST_OPENINGS; n++) {
            if (!(handle = dlopen(search->paths.items[i], RTLD_LAZY | RTLD_NOLOAD))) break;
            close_once(handle); // Undoes the dlopen above.
            close_once(handle); // Undoes one of PoCL's.
        }
    }
}

void pocl_unload(const char *folder, uint64_t number) {
    struct library_search search = {0};
    search.prefix =
        arena_format(&search.arena, "%s/" LOADED_FOLDER "/%" PRIu64 "/", folder, number);
    close_libraries(&search);
    folder_remove(search.prefix);
    arena_deinit(&search.arena);
}

void pocl_unload_builds(const char *folder) {
    struct library_search search = {0};
    search.prefix = arena_format(&search.arena, "%s/", folder);
    search.except = arena_format(&search.arena, "%s/" LOADED_FOLDER "/", folder);
    close_libraries(&search);
    scratch_clear(folder);
    arena_deinit(&search.arena);
}
