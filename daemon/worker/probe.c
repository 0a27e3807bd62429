// Lists the devices. A driver that crashes or hangs must not hide the others, so the drivers are
// loaded in child processes: all together and, if that fails, one at a time.
#include <dlfcn.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/device/device.h"
#include "daemon/worker/worker.h"
#include "proto/channel.h"
#include "proto/unpack.h"

enum { TOGETHER_S = 60, ALONE_S = 30 };

// The files that the ICD loader reads. The caller frees them with globfree.
static glob_t find_icd_files(void) {
    const char *vendors = getenv("OCL_ICD_VENDORS");
    if (!vendors || !*vendors) vendors = "/etc/OpenCL/vendors";
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, fnmatch("*.icd", vendors, 0) ? "%s/*.icd" : "%s", vendors);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

// The ICD loader passes over a driver that does not load, without a word.
static void warn_of_unloadable_drivers(void) {
    glob_t found = find_icd_files();
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char library[PATH_MAX] = "";
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (!file) {
            log_warning("%s cannot be read: %m", found.gl_pathv[i]);
            continue;
        }
        if (fgets(library, sizeof library, file)) library[strcspn(library, "\n")] = '\0';
        fclose(file);
        if (!dlopen(library, RTLD_LAZY))
            log_warning("the driver of %s does not load: %s", found.gl_pathv[i], dlerror());
    }
    globfree(&found);
}

// Packed inventories that follow each other read as one.
static _Noreturn void append_inventory(int file, char *icd_file) {
    struct arena arena = {0};
    Cld__Inventory inventory;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(*icd_file ? ALONE_S : TOGETHER_S);
    if (*icd_file) setenv("OCL_ICD_VENDORS", icd_file, true);
    device_enumerate(&arena, &inventory);
    warn_of_unloadable_drivers();
    for (size_t i = 0; i < inventory.n_entries; i++) inventory.entries[i]->icd_file = icd_file;
    uint8_t *bytes = ARENA_NEW(&arena, uint8_t, cld__inventory__get_packed_size(&inventory));
    size_t size = cld__inventory__pack(&inventory, bytes);
    _exit(write(file, bytes, size) == (ssize_t)size ? EXIT_SUCCESS : EXIT_FAILURE);
}

static bool try_drivers(int file, char *icd_file) {
    pid_t child = fork();
    if (!child) append_inventory(file, icd_file);
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

// False if none works.
static bool try_each_driver(int file) {
    glob_t found = find_icd_files();
    bool any = false;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (try_drivers(file, found.gl_pathv[i])) any = true;
        else log_warning("the driver of %s crashes or hangs, and is left out", found.gl_pathv[i]);
    }
    globfree(&found);
    return any;
}

static Cld__Inventory *take_inventory(void) {
    struct arena arena = {0};
    Cld__Inventory *inventory = NULL;
    int file = memfd_create("cld-inventory", MFD_CLOEXEC);
    if (try_drivers(file, "") || try_each_driver(file)) {
        off_t size = lseek(file, 0, SEEK_END);
        uint8_t *bytes = ARENA_NEW(&arena, uint8_t, size);
        if (pread(file, bytes, size, 0) == size)
            inventory = message_unpack_trusted(&cld__inventory__descriptor, bytes, size);
    }
    close(file);
    arena_deinit(&arena);
    return inventory;
}

int probe_main(int link) {
    struct channel channel;
    channel_init(&channel, link);
    Cld__Inventory *inventory = take_inventory();
    bool sent = inventory && channel_queue(&channel, &inventory->base, NULL, 0);
    enum channel_result result = CHANNEL_CLOSED;
    while (sent && (result = channel_flush(&channel)) == CHANNEL_AGAIN)
        poll(&(struct pollfd){link, POLLOUT}, 1, -1);
    channel_deinit(&channel);
    message_free(inventory);
    return result == CHANNEL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
