// Decides which of the machine's devices the daemon uses, and in which order it numbers them.
#pragma once

#include <stdbool.h>

#include "worker.pb-c.h"

// Removes the devices that `excluded` names and those that another driver serves too, and sorts the
// rest, best first. `excluded` is NULL, or the setting exclude_devices. False if no device is left.
bool choose_devices(Cld__Inventory *inventory, const char *excluded);
