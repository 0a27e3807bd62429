#pragma once

#include "cld.h"

// Warns if the machine has a GPU and the daemon sees none. $SYSFS_PATH stands in for /sys.
void warn_of_missing_gpu_driver(cld_client *client);
