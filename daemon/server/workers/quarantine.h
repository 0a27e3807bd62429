// Finds the programs that bring a shared worker down, and knows them by their digests.
//
// Every program that had a job on a lost worker is a suspect, and is quarantined: its jobs have the
// device to themselves until one succeeds. A suspect that is alone on the device at two more faults
// is refused.
//
// A small change gives a program another digest. So once an account has lost a job, each program
// that it brings is quarantined too, and an account that is at fault again and again is refused.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/server/objects/stored_program.h"

enum { MAX_SUSPECTS = 1024 };

// It starts as {0}. When it is full, new suspects take the places of old suspects.
struct quarantine {
    struct suspect {
        struct digest digest;
        unsigned faults;
    } suspects[MAX_SUSPECTS];
    size_t count, replaced;
};

// In these three, `program` is NULL for a job that uses none, and may be one that is still loading.

// A job of this program and account was on a worker that is lost.
void quarantine_note_loss(struct quarantine *quarantine, const struct stored_program *program,
                          struct account *account);
// A job of this program has run to its end.
void quarantine_note_success(struct quarantine *quarantine, struct stored_program *program);
// Whether the job must run alone. Sets the error if the program or the account is refused.
bool quarantine_applies(struct quarantine *quarantine, const struct stored_program *program,
                        const struct account *account, struct error *error);

// A worker crashed or hung while this program had the device to itself.
void quarantine_note_fault(struct quarantine *quarantine, const struct digest *digest,
                           struct account *account);
// Gives every program and account another chance.
void quarantine_reset(struct quarantine *quarantine, const struct accounts *accounts);
