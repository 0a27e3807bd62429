// A client as workers know it, and the sending of orders (worker.proto) in its name.
//
// Each connection has an identity. So has each published name and each peer copy, which thereby
// hold things in a worker just as a client does.
#pragma once

#include "daemon/server/workers/worker_pool.h"

struct identity {
    struct worker_pool *pool;
    struct supervisor *supervisors; // By device: the pool's, or those of its private workers.
    uint64_t id; // Never used twice, so a late answer cannot reach a newer client.
    struct account *account;
    uint32_t weight;
    bool is_administrator; // A remote client is none, even with an administrator's account.
    uint64_t joined;       // The devices whose present workers have had its Join.
};

// A new client of the shared workers.
struct identity identity_new(struct worker_pool *pool, struct account *account, uint32_t weight);

static inline bool identity_has_private_workers(const struct identity *identity) {
    return identity->supervisors != identity->pool->supervisors;
}

// Sends an order to the device's worker, after a Join if the order is the first. Fails, and does
// not send the order, only if there are no descriptors left to duplicate `fds` with.
bool identity_send(struct identity *identity, uint32_t device, Cld__Order *order, const int *fds,
                   size_t fd_count);
// Makes its workers drop all that it holds.
void identity_leave(struct identity *identity);

// Tells one worker the account's weight, and how much device memory the account may now have there.
void send_account_limits(const struct supervisor *supervisor, const struct account *account);

// The order that loads a program. A worker answers it only if the program has not been accepted
// before, or if loading fails.
Cld__Order order_to_load(const struct stored_program *program, uint32_t handle);

// An initialiser for an order with one body: ORDER(RESUME, .resume = handle).
#define ORDER(body, ...)                                                                           \
    (&(Cld__Order){PROTOBUF_C_MESSAGE_INIT(&cld__order__descriptor),                               \
                   .body_case = CLD__ORDER__BODY_##body, __VA_ARGS__})
