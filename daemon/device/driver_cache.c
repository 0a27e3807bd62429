#include "daemon/device/driver_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/device/cache_layout.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/filesystem.h"

static bool keeps_notes(const struct device *device) {
    return device->info.nvidia_capability && device->compilers;
}

static const char *notes_folder(struct arena *arena, const struct device *device) {
    return arena_format(arena, "%s/" NVIDIA_NOTES_FOLDER "/", device->nvidia_folder);
}

bool driver_cache_lacks(const struct device *device, const struct digest *key) {
    if (!keeps_notes(device)) return false;
    struct arena arena = {0};
    bool lacks = access(disk_cache_path(&arena, notes_folder(&arena, device), key), F_OK) != 0;
    arena_deinit(&arena);
    return lacks;
}

void driver_cache_note(const struct device *device, const struct digest *key) {
    if (!keeps_notes(device)) return;
    struct arena arena = {0};
    const char *folder = notes_folder(&arena, device);
    // If the driver's folder has been removed since the load, the note must not make it again.
    mkdir(folder, 0700);
    int fd = open(disk_cache_path(&arena, folder, key), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0) close(fd);
    arena_deinit(&arena);
}
