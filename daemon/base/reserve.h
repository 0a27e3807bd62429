// What must stay free of something that all clients draw on.
//
// This is the dynamic threshold of a network switch's shared buffer: the more a client or an
// account holds, the more it must leave. One that is alone gets nearly all, and a newcomer always
// finds some.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct supply {
    uint64_t capacity, free;
};

// Who asks, by what it holds already.
struct holder {
    uint64_t client, account;
    uint64_t jobs;  // The part of the account's that its jobs give back when they end.
    bool is_job;    // What it asks for is of that kind.
    bool unlimited; // Its quota says so, and it need leave nothing.
};

// What must be left once the holder has taken `size`.
uint64_t reserve_for(struct supply supply, uint64_t size, const struct holder *holder);
// The same for a supply that is shared among accounts alone, of which one would then hold `held`.
uint64_t account_only_reserve(uint64_t capacity, uint64_t held);
bool supply_allows(struct supply supply, uint64_t size, const struct holder *holder);
// The most that one account can come to hold.
uint64_t supply_max_per_account(uint64_t capacity);
