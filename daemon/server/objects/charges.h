// A charge is the receipt for a part of an account's quota. Whoever keeps the charged thing alive
// holds a reference to the charge, and dropping the last reference refunds it.
#pragma once

#include <sys/queue.h>

#include "daemon/base/error.h"
#include "daemon/server/objects/accounts.h"

struct charge {
    struct account *account;
    enum quota_resource resource;
    uint64_t amount;
    unsigned references;
    bool listed; // It is in a `struct charges`.
    LIST_ENTRY(charge) link;
    struct charge **parts; // Further charges, which are dropped with this one.
    size_t part_count;
};

// The charges for one thing that several accounts can hold, one for each account. It starts as {0}.
LIST_HEAD(charges, charge);

// NULL if the amount would pass the quota, or if the error is set already. `shared` may be NULL. An
// account that has a charge in `shared` gets a reference to it, and does not pay again.
struct charge *charge_new(struct account *account, enum quota_resource resource, uint64_t amount,
                          struct charges *shared, struct error *error);
struct charge *charge_ref(struct charge *charge);
// Takes over the reference to `part`.
void charge_add_part(struct charge *charge, struct charge *part);
// Drops a reference, and clears the pointer.
void charge_drop(struct charge **pointer);
// Unlinks the charges of a thing that is freed while some of them are still held.
void charges_deinit(struct charges *shared);
