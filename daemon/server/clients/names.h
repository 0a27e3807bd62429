// Published programs and tensors.
//
// Each account has names of its own. What administrators publish is global: a bare name means the
// caller's own entry, or else the global entry, so no other account can choose what it leads to. An
// account has a name once, and only one entry of a name is global.
//
// A name holds its program in the workers as a client would, so the program stays loaded and its
// owner pays. A tensor stays its publisher's, and loses its name when the publisher releases it.
#pragma once

#include "daemon/server/io/event_feed.h"
#include "daemon/server/objects/tensor_object.h"
#include "daemon/server/workers/identity.h"

struct name_entry {
    char *name;
    bool global;
    Cld__Access access;
    struct identity holder; // Holds the program in the workers. Its account owns the name.
    struct charge *slot, *memory;

    struct stored_program *program; // NULL for a tensor.
    struct tensor_object *tensor;   // NULL for a program.
    uint64_t tensor_client_id;      // The client whose tensor it is.
    TAILQ_ENTRY(name_entry) link;
};

struct names {
    struct event_feed *feed;
    TAILQ_HEAD(, name_entry) entries;     // In the order of their names.
    LIST_HEAD(, stored_program) programs; // Every program that has, or once had, a name.
};

void names_init(struct names *names, struct event_feed *feed);
void names_clear(struct names *names);

// These two return NULL if there is no such entry. `owner` is NULL for a bare name.
struct name_entry *names_find_global(const struct names *names, const char *name);
struct name_entry *names_find(const struct names *names, const struct identity *client,
                              const Cld__Owner *owner, const char *name);
bool name_entry_is_open_to(const struct name_entry *entry, const struct identity *client);
// The message is allocated in the arena, and borrows the entry's strings and arrays.
Cld__Entry *name_entry_describe(const struct name_entry *entry, struct arena *arena);

// `object` is what the client has at the request's handle, or NULL.
bool names_publish(struct names *names, const struct identity *client, const Cld__Publish *request,
                   struct object *object, struct error *error);
bool names_unpublish(struct names *names, const struct identity *client,
                     const Cld__Unpublish *request, struct error *error);
// Returns a new reference, or NULL on failure.
struct stored_program *names_open_program(const struct names *names, const struct identity *client,
                                          const Cld__Load *request, struct error *error);
// Returns NULL on failure.
const struct name_entry *names_open_tensor(const struct names *names, const struct identity *client,
                                           const Cld__OpenTensor *request, struct error *error);

// Removes the names of one of the client's tensors, or of all of them if `tensor` is NULL.
void names_remove_tensors(struct names *names, const struct identity *client,
                          const struct tensor_object *tensor);
// Sends the published programs to a device's new worker.
void names_restore(struct names *names, uint32_t device);
