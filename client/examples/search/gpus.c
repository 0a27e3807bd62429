#include "gpus.h"

#include <err.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { DISPLAY_CLASS = 0x03 };

// Other makers' display chips, as in servers and virtual machines, have no OpenCL.
static const struct maker {
    unsigned long id;
    const char *name, *driver;
} makers[] = {
    {0x10DE, "NVIDIA", "NVIDIA's driver, with its nvidia.icd in /etc/OpenCL/vendors"},
    {0x1002, "AMD", "ROCm's OpenCL, or mesa-opencl-icd"},
    {0x8086, "Intel", "intel-opencl-icd"},
};

static unsigned long read_number(const char *device, const char *attribute) {
    char path[PATH_MAX], text[32] = "";
    snprintf(path, sizeof path, "%s/%s", device, attribute);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    unsigned long number = fgets(text, sizeof text, file) ? strtoul(text, NULL, 16) : 0;
    fclose(file);
    return number;
}

static bool has_gpu_of(const glob_t *devices, const struct maker *maker) {
    for (size_t i = 0; i < devices->gl_pathc; i++)
        if (read_number(devices->gl_pathv[i], "class") >> 16 == DISPLAY_CLASS &&
            read_number(devices->gl_pathv[i], "vendor") == maker->id)
            return true;
    return false;
}

void warn_of_missing_gpu_driver(cld_client *client) {
    if (cld_device_find(client, "gpu")) return;
    const char *sysfs = getenv("SYSFS_PATH");
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/bus/pci/devices/*", sysfs ? sysfs : "/sys");
    glob_t devices;
    if (glob(pattern, 0, NULL, &devices) != 0) return;
    for (size_t i = 0; i < sizeof makers / sizeof *makers; i++)
        if (has_gpu_of(&devices, &makers[i]))
            warnx("this machine has an %s GPU, but no OpenCL driver offers it. Install %s.",
                  makers[i].name, makers[i].driver);
    globfree(&devices);
}
