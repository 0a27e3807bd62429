#include "daemon/worker/memory/quota.h"

#include <stdlib.h>

bool account_has_room(const struct worker_account *account, size_t size, const char *what,
                      struct error *error) {
    return (account->standing <= account->limit && size <= account->limit - account->standing) ||
           error_set(error, CLD_OVER_QUOTA,
                     "%s needs %zu bytes of device memory; the device_memory quota is %zu, and "
                     "programs and tensors hold %zu of it",
                     what, size, account->limit, account->standing);
}

struct receipt *receipt_take(struct receipts *receipts, struct worker_account *account, size_t size,
                             const char *what, struct error *error) {
    struct receipt *receipt;
    LIST_FOREACH (receipt, receipts, link)
        if (receipt->account == account) return receipt_ref(receipt);
    if (!account_has_room(account, size, what, error)) return NULL;
    receipt = allocate(1, sizeof *receipt);
    *receipt = (struct receipt){account, size, 1};
    LIST_INSERT_HEAD(receipts, receipt, link);
    account->references++;
    account->standing += size;
    account_note_usage(account);
    return receipt;
}

struct receipt *receipt_ref(struct receipt *receipt) {
    if (receipt) receipt->references++;
    return receipt;
}

void receipt_unref(struct receipt *receipt) {
    if (!receipt || --receipt->references) return;
    LIST_REMOVE(receipt, link);
    receipt->account->standing -= receipt->size;
    account_unref(receipt->account);
    free(receipt);
}

void receipts_resize(struct receipts *receipts, size_t size) {
    struct receipt *receipt;
    LIST_FOREACH (receipt, receipts, link) {
        receipt->account->standing += size - receipt->size;
        receipt->size = size;
        account_note_usage(receipt->account);
    }
}
