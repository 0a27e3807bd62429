#include "daemon/server/io/parent_folders.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/allocate.h"

bool make_folders_above(const char *path, mode_t mode) {
    char *folder = duplicate(path, strlen(path) + 1);
    bool made = true;
    for (char *slash = folder + strspn(folder, "/"); made && (slash = strchr(slash, '/'));) {
        *slash = '\0';
        made = mkdir(folder, mode) == 0 || errno == EEXIST;
        *slash++ = '/';
    }
    free(folder);
    return made;
}
