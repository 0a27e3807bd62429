// The names of the subfolders of the disk cache.
#pragma once

// cld's own entries. See disk_cache.h.
#define ENTRIES_FOLDER "programs"
// The cache of NVIDIA's driver.
#define NVIDIA_FOLDER "nvidia"
// Within NVIDIA_FOLDER: a note for each binary that the driver has seen. See driver_cache.h.
#define NVIDIA_NOTES_FOLDER "seen"
