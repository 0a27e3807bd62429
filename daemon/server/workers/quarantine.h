// Finds the programs that bring a worker down, by their digests.
//
// Every program that had a job on a lost worker is a suspect, and its jobs have the device to
// themselves until one succeeds. One that is on the device at two more faults is refused.
//
// A small change gives a program another digest. So once an account has lost a job, each program
// that it brings is a suspect too, and an account that is found at fault again and again is
// refused.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/server/objects/stored_program.h"

enum { MAX_SUSPECTS = 1024 };

// It starts as {0}. When it is full, new suspects take the places of old ones.
struct suspects {
    struct suspect {
        struct digest digest;
        unsigned faults;
    } all[MAX_SUSPECTS];
    size_t count, replaced;
};

// `source` may be NULL, or a program that has yet to be accepted.
void suspects_add(struct suspects *suspects, const struct source *source);
void suspects_acquit(struct suspects *suspects, struct source *source);
// Whether the account's job must run alone. Sets the error if the program or the account is
// refused.
bool suspects_include(struct suspects *suspects, const struct source *source,
                      const struct account *account, struct error *error);

void suspects_blame(struct suspects *suspects, const struct digest *digest,
                    struct account *account);
void suspects_pardon(struct suspects *suspects, const struct accounts *accounts);
