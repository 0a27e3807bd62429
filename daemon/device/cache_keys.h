// The keys of the disk cache's entries. Each key holds for one device and driver only.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/device/device.h"

// The key of an entry of this `kind`, such as "module", that `text` tells from others of its kind.
struct digest cache_key(const struct device *device, const char *kind, const char *text);
// The key of the binary that a source gives with these build options.
struct digest program_key(const struct device *device, const char *source, const char *options);
// The program_key of one of cld's own kernels. All of a device's sources must expand in one way.
struct digest source_key(struct device *device, const struct kernel_sources *sources, size_t index);
