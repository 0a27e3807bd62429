// Published programs and tensors.
//
// A name holds its program in the workers as a client would, so the program stays loaded and its
// owner pays. A tensor stays its publisher's, and loses its name when that lets go of it.
#pragma once

#include "daemon/server/connection.h"

struct entry {
    char *name;
    Cld__Access access;
    struct identity holder; // Its account is the owner.
    struct charge *slot, *memory;

    struct source *source; // NULL for a tensor.
    struct connection *connection;
    struct object *tensor;
    TAILQ_ENTRY(entry) link;
};

struct entry *names_find(struct server *server, const char *name);
bool entry_is_open_to(const struct entry *entry, const struct connection *connection);
// Lives in the arena, and borrows from the entry.
Cld__Entry *entry_describe(const struct entry *entry, struct arena *arena);

bool names_publish(struct connection *connection, const Cld__Publish *request, struct error *error);
bool names_unpublish(struct connection *connection, const char *name, struct error *error);
// These two give NULL on failure. The first gives a new reference.
struct source *names_open_program(struct connection *connection, const Cld__Load *request,
                                  struct error *error);
const struct entry *names_open_tensor(struct connection *connection, const char *name,
                                      struct error *error);

// Those of one tensor or, for NULL, of all the client's.
void names_forget_tensors(struct connection *connection, const struct object *tensor);
// Hands the programs to a device's new worker.
void names_restore(struct server *server, uint32_t device);
void names_clear(struct server *server);
