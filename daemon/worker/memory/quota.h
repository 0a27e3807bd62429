// Charges accounts for the device memory of their programs and tensors.
//
// An account pays in full for every program and tensor that it holds, however many other accounts
// share it, so its quota tells nothing about them. Its own clients pay for one object only once.
#pragma once

#include "daemon/worker/core/clients.h"

// Whether `size` more bytes fit beside the account's programs and tensors. The message says that
// `what` needs them.
bool account_has_room(const struct worker_account *account, size_t size, const char *what,
                      struct error *error);

// Each object lists the receipts of the accounts that hold it. The list starts as {0}.
LIST_HEAD(receipts, receipt);

struct receipt {
    struct worker_account *account;
    size_t size;
    unsigned references;
    LIST_ENTRY(receipt) link;
};

// NULL if the account would pass its quota.
struct receipt *receipt_take(struct receipts *receipts, struct worker_account *account, size_t size,
                             const char *what, struct error *error);
// Both accept NULL. The last reference refunds the account.
struct receipt *receipt_ref(struct receipt *receipt);
void receipt_unref(struct receipt *receipt);
void receipts_resize(struct receipts *receipts, size_t size);
