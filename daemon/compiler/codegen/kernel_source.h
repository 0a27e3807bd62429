// A launch's source is short, because it names the files of kernels/ in #include lines. They are
// built into the daemon and pasted in here, so no driver ever looks for a file.
#pragma once

#include "daemon/base/text.h"

// The one kernel function of every source.
#define KERNEL_NAME "run"

void source_expand(struct text *text, const char *source);
