// Sending orders to workers, in the name of a client or of one that the server makes up.
#pragma once

#include "daemon/server/objects/stored_program.h"
#include "worker.pb-c.h"

struct server;
struct private_workers;

struct identity {
    struct server *server;
    uint64_t id; // Never used twice, so a late answer cannot reach a newer client.
    struct account *account;
    uint32_t weight;
    uint64_t known_to;           // The devices whose workers have had its orders.
    struct private_workers *own; // Or NULL, for the shared ones.
};

struct identity identity_new(struct server *server, struct account *account, uint32_t weight);
struct supervisor *identity_supervisor(const struct identity *identity, uint32_t device);
// Its workers drop all that it holds.
void identity_leave(struct identity *identity);

// These fail, and send nothing, only if there are no descriptors left to duplicate `fds` with.
bool order_send(struct identity *identity, uint32_t device, Cld__Order *order, const int *fds,
                size_t fd_count);
// Tells the device's workers what the account may have there now.
void order_new_terms(struct server *server, const struct account *account, uint32_t device);
// A source that has been accepted before gets no answer, unless it fails.
Cld__Order order_to_load(const struct source *source, uint32_t handle);

// An initialiser for an order with one body: ORDER(RESUME, .resume = handle).
#define ORDER(body, ...)                                                                           \
    (&(Cld__Order){PROTOBUF_C_MESSAGE_INIT(&cld__order__descriptor),                               \
                   .body_case = CLD__ORDER__BODY_##body, __VA_ARGS__})
