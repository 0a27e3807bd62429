// A program's constants as they came, in a file.
//
// Jobs read packed copies of most constants. The originals are needed only for a new plan, a new
// worker or a new daemon, yet as a memfd they stay in memory for as long as the worker, the server
// or the client holds it. The pages of a file are the kernel's to drop, so all three change over.
#pragma once

#include "daemon/compiler/onnx/model.h"

// Copies the model's constants in `blob`, its only one, to an unlinked file in `folder`, and maps
// that file in the blob's place. Returns a read-only descriptor, or -1 if the folder is short of
// room, is itself in memory, or cannot be written. It takes as long as the disk does.
int weight_file_create(const char *folder, const struct model *model, struct blob blob);
