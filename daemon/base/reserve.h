// The reserve: how much of a resource that all clients share, such as memory, each must leave free.
//
// This is the dynamic threshold of a network switch's shared buffer: the more a client or an
// account holds, the more it must leave. One that is alone gets nearly all, and a newcomer always
// finds some.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A shared resource: how much there is in all, and how much of that is free now.
struct supply {
    uint64_t capacity, free;
};

// The client that asks for more, described by what it and its account hold already.
struct holder {
    uint64_t client, account;
    uint64_t jobs;  // The part of `account` that jobs give back when they end.
    bool is_job;    // The request is a job's, and is given back when the job ends.
    bool unlimited; // Its quota is unlimited, so it need leave no reserve.
};

// How much must stay free once the holder has taken `size`.
uint64_t reserve_for(struct supply supply, uint64_t size, const struct holder *holder);
// The reserve of a supply that is shared out by account only, for an account that would hold
// `held`.
uint64_t account_only_reserve(uint64_t capacity, uint64_t held);
// Whether the holder can take `size` and still leave its reserve.
bool supply_allows(struct supply supply, uint64_t size, const struct holder *holder);
// The most that one account can come to hold.
uint64_t supply_max_per_account(uint64_t capacity);
