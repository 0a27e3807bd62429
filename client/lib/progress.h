// Shows a long wait for the daemon's compiler on standard error: as a line that changes on a
// terminal, and as one line anywhere else. $CLD_PROGRESS=0 turns it off.
#pragma once

#include <stdbool.h>

#include "cld.pb-c.h"

struct progress {
    bool is_wanted;
    bool is_drawn; // The terminal's last line is ours.
};

void progress_show(struct progress *progress, const Cld__Progress *report);
// Clears the terminal's line. Call it before the program can learn that its wait is over.
void progress_erase(struct progress *progress);
