#include "daemon/base/reserve.h"

#include <sys/param.h>

// A client leaves a sixteenth of what it holds. Where the supply is small, or others have most of
// it, that is too little for anybody to work in. So a client also leaves as much as it holds, up to
// an eighth of the supply or AMPLE.
enum { HELD_SHARE = 16, SUPPLY_SHARE = 8, AMPLE = 256 << 20 };

static uint64_t client_reserve(uint64_t capacity, uint64_t held) {
    return MAX(held / HELD_SHARE, MIN(held, MIN(capacity / SUPPLY_SHARE, AMPLE)));
}

// An account leaves half of a client's reserve, so that a client which is refused leaves room for
// its account's other clients.
static uint64_t account_reserve(uint64_t capacity, uint64_t held) {
    return client_reserve(capacity, held) / 2;
}

// A holder is charged in full for what is shared, evicted or never touched, so its holdings count
// only up to what is really in use. A job may always take half of what is free, or nobody at the
// limit could work.
uint64_t reserve_for(struct supply supply, uint64_t size, const struct holder *holder) {
    if (holder->unlimited) return 0;
    uint64_t used = supply.capacity - MIN(supply.free, supply.capacity);
    uint64_t reserve = MAX(client_reserve(supply.capacity, MIN(holder->client, used) + size),
                           account_reserve(supply.capacity, MIN(holder->account, used) + size));
    // An account that has met its limit with many clients leaves some for a client that holds
    // little.
    if (holder->client + size < reserve / HELD_SHARE) reserve /= 2;
    return holder->is_job ? MIN(reserve, holder->jobs + size) : reserve;
}

bool supply_allows(struct supply supply, uint64_t size, const struct holder *holder) {
    return size <= supply.free && reserve_for(supply, size, holder) <= supply.free - size;
}

uint64_t account_only_reserve(uint64_t capacity, uint64_t held) {
    return MIN(held, capacity / HELD_SHARE);
}

uint64_t supply_max_per_account(uint64_t capacity) {
    return capacity - account_reserve(capacity, capacity);
}
