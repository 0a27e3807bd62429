#include "daemon/server/clients/names.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/text.h"
#include "proto/types.h"

enum { HOLDERS_HANDLE = 1 };

// Looking up

static bool is_owner(const struct account *account, const Cld__Owner *owner) {
    return strcmp(account->tenant, owner->tenant) == 0 &&
           (*owner->tenant || account->uid == owner->uid);
}

// With no owner, the global one.
static struct entry *find(struct server *server, const Cld__Owner *owner, const char *name) {
    struct entry *entry;
    TAILQ_FOREACH (entry, &server->entries, link)
        if (strcmp(entry->name, name) == 0 &&
            (owner ? is_owner(entry->holder.account, owner) : entry->global))
            break;
    return entry;
}

static struct entry *find_own(const struct connection *connection, const char *name) {
    const struct account *account = connection->identity.account;
    return find(connection->server, &(Cld__Owner){.uid = account->uid, (char *)account->tenant},
                name);
}

struct entry *names_find_global(struct server *server, const char *name) {
    return find(server, NULL, name);
}

struct entry *names_find(const struct connection *connection, const Cld__Owner *owner,
                         const char *name) {
    struct entry *own = owner ? NULL : find_own(connection, name);
    return own ? own : find(connection->server, owner, name);
}

static bool is_master_of(const struct entry *entry, const struct connection *connection) {
    return entry->holder.account == connection->identity.account ||
           connection_is_administrator(connection);
}

bool entry_is_open_to(const struct entry *entry, const struct connection *connection) {
    return entry->access != CLD__ACCESS__ACCESS_PRIVATE || is_master_of(entry, connection);
}

Cld__Entry *entry_describe(const struct entry *entry, struct arena *arena) {
    Cld__Entry *message = ARENA_NEW(arena, Cld__Entry, 1);
    cld__entry__init(message);
    message->name = entry->name;
    message->uid = entry->holder.account->uid;
    message->tenant = (char *)entry->holder.account->tenant;
    message->access = entry->access;
    uint64_t devices = entry->source ? entry->source->devices : DEVICE_BIT(entry->tensor->device);
    message->devices = ARENA_NEW(arena, uint32_t, __builtin_popcountll(devices));
    for (uint32_t device = 0; device < MAX_DEVICES; device++)
        if (devices & DEVICE_BIT(device)) message->devices[message->n_devices++] = device;
    if (entry->source) {
        message->bytes = entry->source->bytes;
        message->digest = entry->source->loaded->digest;
        return message;
    }
    const Cld__NewTensor *tensor = entry->tensor->tensor.request;
    size_t bytes = 0;
    tensor_bytes(tensor->type, tensor->n_dims, tensor->dims, &bytes);
    message->bytes = bytes;
    message->type = tensor->type;
    message->dims = tensor->dims;
    message->n_dims = tensor->n_dims;
    return message;
}

// As a client gives it.
static const char *spell_owner(struct arena *arena, const char *tenant, uint32_t uid) {
    return *tenant ? arena_format(arena, "tenant:%.200s", tenant) : arena_format(arena, "%u", uid);
}

// Names the remedy if another account has the name, but only where the client could list it.
static void explain_absence(const struct connection *connection, const Cld__Owner *owner,
                            const char *name, struct error *error) {
    struct arena arena = {0};
    const struct entry *other;
    TAILQ_FOREACH (other, &connection->server->entries, link)
        if (strcmp(other->name, name) == 0 && entry_is_open_to(other, connection)) break;
    if (owner)
        error_set(
            error, CLD_INVALID,
            "nothing has the name \"%.200s\" and the owner %s: `cldctl list` shows what has one",
            name, spell_owner(&arena, owner->tenant, owner->uid));
    else if (other)
        error_set(error, CLD_INVALID,
                  "\"%s\" is neither yours nor an administrator's, but the owner %s has published "
                  "that name. If you mean theirs, give its owner: cldctl's --owner, owner= in "
                  "Python, or the calls that end in _of in C",
                  name,
                  spell_owner(&arena, other->holder.account->tenant, other->holder.account->uid));
    else
        error_set(error, CLD_INVALID,
                  "nothing has the name \"%.200s\": `cldctl list` shows what has one", name);
    arena_deinit(&arena);
}

static struct entry *find_open(struct connection *connection, const Cld__Owner *owner,
                               const char *name, struct error *error) {
    struct entry *entry = names_find(connection, owner, name);
    if (entry && entry_is_open_to(entry, connection)) return entry;
    if (entry) error_set(error, CLD_DENIED, "\"%s\" is private to its owner", name);
    else explain_absence(connection, owner, name, error);
    return NULL;
}

static bool has_digest(const struct source *source, ProtobufCBinaryData digest) {
    return digest.len == source->loaded->digest.len &&
           !memcmp(digest.data, source->loaded->digest.data, digest.len);
}

struct source *names_open_program(struct connection *connection, const Cld__Load *request,
                                  struct error *error) {
    const struct entry *entry = find_open(connection, request->owner, request->name, error);
    if (entry && !entry->source)
        error_set(error, CLD_INVALID, "\"%s\" is a tensor, not a program", entry->name);
    if (!entry || !entry->source) return NULL;
    // Its kernels could read the constants.
    if (connection->identity.own && !is_master_of(entry, connection)) {
        error_set(error, CLD_DENIED,
                  "a client with its own kernels cannot open \"%s\", which belongs to another user "
                  "or tenant",
                  entry->name);
        return NULL;
    }
    struct source *earlier;
    LIST_FOREACH (earlier, &connection->server->published, link)
        if (has_digest(earlier, request->digest) && earlier->publisher == entry->holder.account &&
            strcmp(earlier->name, entry->name) == 0)
            return source_ref(earlier);
    return source_ref(entry->source);
}

const struct entry *names_open_tensor(struct connection *connection, const Cld__OpenTensor *request,
                                      struct error *error) {
    const char *name = request->name;
    const struct entry *entry = find_open(connection, request->owner, name, error);
    if (!entry) return NULL;
    if (entry->source) error_set(error, CLD_INVALID, "\"%s\" is a program, not a tensor", name);
    else if (connection->identity.own)
        error_set(error, CLD_DENIED,
                  "a client with its own kernels must copy \"%s\" through another connection",
                  name);
    else if (entry->tensor->status)
        error_set(error, entry->tensor->status, "%s", entry->tensor->message);
    return error->status ? NULL : entry;
}

// Removing

static void announce(const struct entry *entry, const char *kind) {
    const struct account *owner = entry->holder.account;
    FEED(&entry->holder.server->feed, kind, {"name", entry->name},
         {"kind", entry->source ? "program" : "tensor"}, {"uid", .number = owner->uid},
         {"tenant", owner->tenant});
}

static void entry_free(struct entry *entry) {
    identity_leave(&entry->holder);
    charge_drop(&entry->slot);
    charge_drop(&entry->memory);
    source_unref(entry->source);
    free(entry->name);
    free(entry);
}

static void remove_entry(struct entry *entry) {
    announce(entry, "name.removed");
    TAILQ_REMOVE(&entry->holder.server->entries, entry, link);
    entry->holder.account->names--;
    entry_free(entry);
}

// A remote client can have an administrator's account, and is none all the same.
static bool may_remove(const struct connection *connection, const struct entry *entry,
                       struct error *error) {
    if (!is_master_of(entry, connection))
        return error_set(error, CLD_DENIED, "\"%s\" belongs to another user or tenant",
                         entry->name);
    return !entry->global || connection_is_administrator(connection) ||
           error_set(error, CLD_DENIED,
                     "\"%s\" is an administrator's name, which no remote client can change",
                     entry->name);
}

bool names_unpublish(struct connection *connection, const Cld__Unpublish *request,
                     struct error *error) {
    struct entry *entry = find_open(connection, request->owner, request->name, error);
    if (!entry || !may_remove(connection, entry, error)) return false;
    remove_entry(entry);
    return true;
}

void names_forget_tensors(struct connection *connection, const struct object *tensor) {
    for (struct entry *entry = TAILQ_FIRST(&connection->server->entries), *next; entry;
         entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (entry->connection == connection && (!tensor || entry->tensor == tensor))
            remove_entry(entry);
    }
}

void names_clear(struct server *server) {
    for (struct entry *entry = TAILQ_FIRST(&server->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        remove_entry(entry);
    }
}

// Publishing

// If this fails for want of descriptors, the program is merely not kept warm there.
static void hold_on(struct entry *entry, uint32_t device) {
    struct source *source = entry->source;
    if (!source || !(source->devices & DEVICE_BIT(device))) return;
    Cld__Order order = order_to_load(source, HOLDERS_HANDLE);
    order_send(&entry->holder, device, &order, source->fds, source->fd_count);
}

void names_restore(struct server *server, uint32_t device) {
    struct entry *entry;
    TAILQ_FOREACH (entry, &server->entries, link) {
        entry->holder.known_to &= ~DEVICE_BIT(device);
        hold_on(entry, device);
    }
}

// `old` is the account's own entry of that name, or NULL.
static bool check_name(struct connection *connection, char *name, const struct entry *old,
                       struct error *error) {
    if (!*name || strlen(name) > MAX_NAME_BYTES || !sanitize_line(name))
        return error_set(error, CLD_INVALID,
                         "a name is 1 to %d bytes of UTF-8, with no control characters",
                         MAX_NAME_BYTES);
    if (old) return may_remove(connection, old, error);
    return connection->identity.account->names < MAX_NAMES ||
           error_set(error, CLD_OVER_QUOTA, "a user or tenant may publish %d names", MAX_NAMES);
}

static bool check_object(const struct object *object, struct error *error) {
    if (!object || object->released ||
        (object->kind != OBJECT_PROGRAM && object->kind != OBJECT_TENSOR))
        return error_set(error, CLD_INVALID, "only a program or a tensor can be published");
    if (object->status) return error_set(error, object->status, "%s", object->message);
    if (object->kind == OBJECT_PROGRAM)
        return object->program.source->loaded ||
               error_set(error, CLD_INVALID, "the program is still loading");
    if (!object->tensor.request)
        return error_set(error, CLD_DENIED, "only the client that made a tensor can publish it");
    return !object->tensor.request->resizable ||
           error_set(error, CLD_INVALID, "a resizable tensor cannot be published");
}

// A source remembers its first name, so that a client can open the same version again.
static void take_program(struct entry *entry, struct source *source) {
    struct server *server = entry->holder.server;
    entry->source = source_ref(source);
    for (uint32_t device = 0; device < server->device_count; device++) hold_on(entry, device);
    if (source->name) return;
    source->name = duplicate(entry->name, strlen(entry->name) + 1);
    source->publisher = entry->holder.account;
    LIST_INSERT_HEAD(&server->published, source, link);
}

static void insert(struct server *server, struct entry *entry) {
    struct entry *later;
    TAILQ_FOREACH (later, &server->entries, link)
        if (strcmp(later->name, entry->name) > 0) break;
    if (later) TAILQ_INSERT_BEFORE(later, entry, link);
    else TAILQ_INSERT_TAIL(&server->entries, entry, link);
    entry->holder.account->names++;
}

bool names_publish(struct connection *connection, const Cld__Publish *request,
                   struct error *error) {
    struct server *server = connection->server;
    struct account *account = connection->identity.account;
    struct object *object = objects_at(&connection->objects, request->handle);
    struct entry *old = find_own(connection, request->name);
    if (connection->identity.own)
        return error_set(error, CLD_DENIED, "a client with its own kernels cannot publish");
    if (!check_name(connection, request->name, old, error) || !check_object(object, error))
        return false;
    // Else its name could open to all what its owner had meant for a few.
    if (object->kind == OBJECT_PROGRAM && object->program.source->name &&
        object->program.source->publisher != account && !connection_is_administrator(connection))
        return error_set(error, CLD_DENIED, "the program belongs to another user or tenant");
    struct charge *slot =
        old ? charge_ref(old->slot) : charge_new(account, RESOURCE_HANDLES, 1, NULL, error);
    if (!slot) return false;

    struct entry *entry = allocate(1, sizeof *entry);
    *entry = (struct entry){duplicate(request->name, strlen(request->name) + 1),
                            connection_is_administrator(connection), request->access,
                            identity_new(server, account, 1), slot};
    if (object->kind == OBJECT_PROGRAM) {
        entry->memory = charge_ref(object->memory);
        take_program(entry, object->program.source);
    } else {
        entry->connection = connection;
        entry->tensor = object;
        object->tensor.published = true;
    }
    struct entry *global = entry->global ? names_find_global(server, entry->name) : NULL;
    insert(server, entry);
    if (global && global != old) remove_entry(global);
    if (old) remove_entry(old);
    announce(entry, "name.published");
    return true;
}
