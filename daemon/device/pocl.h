// What cld must know of PoCL's CPU drivers to keep a worker from growing.
//
// PoCL unpacks a program's binary into a folder that the binary names, runs its kernels from shared
// libraries there, and removes neither. So each binary gets a name of its own before it is loaded,
// by which its files and libraries are found when the program has been released.
#pragma once

#include <inttypes.h>
#include <stddef.h>

#include "cld.pb-c.h"
#include "daemon/base/error.h"

// Detects whether PoCL runs this device's kernels on the host. Call it once, before any build.
bool pocl_detect(const Cld__Device *description);
// Whether direct_calls.c has been tested with the way in which this release calls its kernels.
bool pocl_convention_is_known(const Cld__Device *description);

// Whether the format of the binary is known.
bool pocl_can_rename(const void *binary, size_t size);
// Gives the binary a name that no other has had, and returns the number in that name. 0 if the
// format is unknown.
uint64_t pocl_rename(void *binary, size_t size);
// The work-group function of a kernel of the program with this number, or NULL. Close `*library`
// with dlclose, unless it is NULL.
void *pocl_open_kernel(const char *folder, uint64_t number, const char *name, void **library);
// Unloads and removes the files of a program that has been released. `folder` is PoCL's cache.
void pocl_unload(const char *folder, uint64_t number);
// Unloads and removes all that building from source has left. No build may be under way.
void pocl_unload_builds(const char *folder);
