// Making, walking and removing folders, for the disk cache and the drivers' scratch space.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

// Makes the folder and its parents, for this user alone. False, with errno, if it cannot.
bool folder_make(const char *path);
// Removes a file, or a folder with all that it holds. It follows no link.
void folder_remove(const char *path);

typedef void file_visitor(void *context, const char *path, const struct stat *status);
// Visits a folder and all that it holds, each folder after its contents. It follows no link.
void folder_walk(const char *path, file_visitor *visit, void *context);

// What a file takes of its disk, or its length if that is more.
uint64_t file_bytes(const struct stat *status);
// "read-only" or "full" if a driver could not write its files there, or else NULL.
const char *disk_problem(const char *path);
