// Finds the programs that bring a worker down, by their digests.
//
// Every program that had a job on a lost worker is a suspect, and its jobs have the device to
// themselves until one succeeds. One that is on the device at two more faults is refused.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/server/source.h"

enum { MAX_SUSPECTS = 1024 };

// It starts as {0}. When it is full, new suspects take the places of old ones.
struct suspects {
    struct suspect {
        struct digest digest;
        unsigned faults;
    } all[MAX_SUSPECTS];
    size_t count, replaced;
};

// These three do nothing, and give false, for a program that has yet to be accepted, or NULL.
void suspects_add(struct suspects *suspects, const struct source *source);
void suspects_acquit(struct suspects *suspects, const struct source *source);
// Sets the error if it is refused.
bool suspects_include(struct suspects *suspects, const struct source *source, struct error *error);

void suspects_blame(struct suspects *suspects, const struct digest *digest);
