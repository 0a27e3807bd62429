// Published programs and tensors.
//
// Each account has names of its own. What administrators publish is global: a bare name means the
// caller's own, or else the global one, so no other account can choose what it leads to. An account
// has a name once, and only one entry of a name is global.
//
// A name holds its program in the workers as a client would, so the program stays loaded and its
// owner pays. A tensor stays its publisher's, and loses its name when that lets go of it.
#pragma once

#include "daemon/server/clients/connection.h"

struct entry {
    char *name;
    bool global;
    Cld__Access access;
    struct identity holder; // Its account is the owner.
    struct charge *slot, *memory;

    struct source *source; // NULL for a tensor.
    struct connection *connection;
    struct object *tensor;
    TAILQ_ENTRY(entry) link;
};

// These two give NULL if there is none. `owner` is NULL for a bare name.
struct entry *names_find_global(struct server *server, const char *name);
struct entry *names_find(const struct connection *connection, const Cld__Owner *owner,
                         const char *name);
bool entry_is_open_to(const struct entry *entry, const struct connection *connection);
// Lives in the arena, and borrows from the entry.
Cld__Entry *entry_describe(const struct entry *entry, struct arena *arena);

bool names_publish(struct connection *connection, const Cld__Publish *request, struct error *error);
bool names_unpublish(struct connection *connection, const Cld__Unpublish *request,
                     struct error *error);
// These two give NULL on failure. The first gives a new reference.
struct source *names_open_program(struct connection *connection, const Cld__Load *request,
                                  struct error *error);
const struct entry *names_open_tensor(struct connection *connection, const Cld__OpenTensor *request,
                                      struct error *error);

// Those of one tensor or, for NULL, of all the client's.
void names_forget_tensors(struct connection *connection, const struct object *tensor);
// Hands the programs to a device's new worker.
void names_restore(struct server *server, uint32_t device);
void names_clear(struct server *server);
