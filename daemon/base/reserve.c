#include "daemon/base/reserve.h"

#include <sys/param.h>

// A client leaves a sixteenth of what it holds. That would be too little to work in where the
// supply is small or others have most of it, so up to an eighth of the supply it leaves as much as
// it holds.
enum { HELD_SHARE = 16, SUPPLY_SHARE = 8, AMPLE = 256 << 20 };

static uint64_t client_reserve(uint64_t capacity, uint64_t held) {
    return MAX(held / HELD_SHARE, MIN(held, MIN(capacity / SUPPLY_SHARE, AMPLE)));
}

// Half as much, so that a client which is refused leaves room for its account's other clients.
static uint64_t account_reserve(uint64_t capacity, uint64_t held) {
    return client_reserve(capacity, held) / 2;
}

// Holdings are charged in full even if they are shared, evicted or never touched, so only what is
// in use counts. A job may instead take half of what is free, or nobody at the limit could work.
uint64_t reserve_for(struct supply supply, uint64_t size, const struct holder *holder) {
    if (holder->unlimited) return 0;
    uint64_t used = supply.capacity - MIN(supply.free, supply.capacity);
    uint64_t reserve = MAX(client_reserve(supply.capacity, MIN(holder->client, used) + size),
                           account_reserve(supply.capacity, MIN(holder->account, used) + size));
    // An account that has met its limit with many clients leaves some for one that holds little.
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
