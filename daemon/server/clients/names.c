#include "daemon/server/clients/names.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/text.h"
#include "daemon/server/objects/program_object.h"
#include "proto/types.h"

// The handle under which an entry's holder has the program.
enum { PROGRAM_HANDLE = 1 };

void names_init(struct names *names, struct event_feed *feed) {
    *names = (struct names){feed};
    TAILQ_INIT(&names->entries);
}

// Looking up

static bool is_owner(const struct account *account, const Cld__Owner *owner) {
    return strcmp(account->tenant, owner->tenant) == 0 &&
           (*owner->tenant || account->uid == owner->uid);
}

// Finds the global entry if `owner` is NULL.
static struct name_entry *find(const struct names *names, const Cld__Owner *owner,
                               const char *name) {
    struct name_entry *entry;
    TAILQ_FOREACH (entry, &names->entries, link)
        if (strcmp(entry->name, name) == 0 &&
            (owner ? is_owner(entry->holder.account, owner) : entry->global))
            break;
    return entry;
}

static struct name_entry *find_own(const struct names *names, const struct identity *client,
                                   const char *name) {
    const struct account *account = client->account;
    return find(names, &(Cld__Owner){.uid = account->uid, (char *)account->tenant}, name);
}

struct name_entry *names_find_global(const struct names *names, const char *name) {
    return find(names, NULL, name);
}

struct name_entry *names_find(const struct names *names, const struct identity *client,
                              const Cld__Owner *owner, const char *name) {
    struct name_entry *own = owner ? NULL : find_own(names, client, name);
    return own ? own : find(names, owner, name);
}

static bool is_controlled_by(const struct name_entry *entry, const struct identity *client) {
    return entry->holder.account == client->account || client->is_administrator;
}

bool name_entry_is_open_to(const struct name_entry *entry, const struct identity *client) {
    return entry->access != CLD__ACCESS__ACCESS_PRIVATE || is_controlled_by(entry, client);
}

Cld__Entry *name_entry_describe(const struct name_entry *entry, struct arena *arena) {
    Cld__Entry *message = ARENA_NEW(arena, Cld__Entry, 1);
    cld__entry__init(message);
    message->name = entry->name;
    message->uid = entry->holder.account->uid;
    message->tenant = (char *)entry->holder.account->tenant;
    message->access = entry->access;
    uint64_t devices =
        entry->program ? entry->program->devices : DEVICE_BIT(entry->tensor->head.device);
    message->devices = ARENA_NEW(arena, uint32_t, __builtin_popcountll(devices));
    for (uint32_t device = 0; device < MAX_DEVICES; device++)
        if (devices & DEVICE_BIT(device)) message->devices[message->n_devices++] = device;
    if (entry->program) {
        message->bytes = entry->program->bytes;
        message->digest = entry->program->loaded->digest;
        return message;
    }
    const Cld__NewTensor *tensor = entry->tensor->request;
    size_t bytes = 0;
    tensor_bytes(tensor->type, tensor->n_dims, tensor->dims, &bytes);
    message->bytes = bytes;
    message->type = tensor->type;
    message->dims = tensor->dims;
    message->n_dims = tensor->n_dims;
    return message;
}

// An owner as a client would write it: a uid, or tenant:NAME.
static const char *format_owner(struct arena *arena, const char *tenant, uint32_t uid) {
    return *tenant ? arena_format(arena, "tenant:%.*s", CLIPPED(tenant, 200))
                   : arena_format(arena, "%u", uid);
}

// Explains why a name was not found. It mentions another account's entry of that name only if the
// client could list that entry.
static void explain_absence(const struct names *names, const struct identity *client,
                            const Cld__Owner *owner, const char *name, struct error *error) {
    struct arena arena = {0};
    const struct name_entry *other;
    TAILQ_FOREACH (other, &names->entries, link)
        if (strcmp(other->name, name) == 0 && name_entry_is_open_to(other, client)) break;
    if (owner)
        error_set(
            error, CLD_INVALID,
            "nothing has the name \"%.*s\" and the owner %s: `cldctl list` shows what has one",
            CLIPPED(name, 200), format_owner(&arena, owner->tenant, owner->uid));
    else if (other)
        error_set(error, CLD_INVALID,
                  "\"%s\" is neither yours nor an administrator's, but the owner %s has published "
                  "that name. If you mean theirs, give its owner: cldctl's --owner, owner= in "
                  "Python, or the calls that end in _of in C",
                  name,
                  format_owner(&arena, other->holder.account->tenant, other->holder.account->uid));
    else
        error_set(error, CLD_INVALID,
                  "nothing has the name \"%.*s\": `cldctl list` shows what has one",
                  CLIPPED(name, 200));
    arena_deinit(&arena);
}

static struct name_entry *find_open(const struct names *names, const struct identity *client,
                                    const Cld__Owner *owner, const char *name,
                                    struct error *error) {
    struct name_entry *entry = names_find(names, client, owner, name);
    if (entry && name_entry_is_open_to(entry, client)) return entry;
    if (entry) error_set(error, CLD_DENIED, "\"%s\" is private to its owner", name);
    else explain_absence(names, client, owner, name, error);
    return NULL;
}

static bool has_digest(const struct stored_program *program, ProtobufCBinaryData digest) {
    return digest.len == program->loaded->digest.len &&
           !memcmp(digest.data, program->loaded->digest.data, digest.len);
}

struct stored_program *names_open_program(const struct names *names, const struct identity *client,
                                          const Cld__Load *request, struct error *error) {
    const struct name_entry *entry = find_open(names, client, request->owner, request->name, error);
    if (entry && !entry->program)
        error_set(error, CLD_INVALID, "\"%s\" is a tensor, not a program", entry->name);
    if (!entry || !entry->program) return NULL;
    // A client's own kernels could read the program's constants.
    if (identity_has_private_workers(client) && !is_controlled_by(entry, client)) {
        error_set(error, CLD_DENIED,
                  "a client with its own kernels cannot open \"%s\", which belongs to another user "
                  "or tenant",
                  entry->name);
        return NULL;
    }
    // A digest asks for an earlier version of the name, which some client may still hold.
    struct stored_program *earlier;
    LIST_FOREACH (earlier, &names->programs, link)
        if (has_digest(earlier, request->digest) && earlier->publisher == entry->holder.account &&
            strcmp(earlier->name, entry->name) == 0)
            return stored_program_ref(earlier);
    return stored_program_ref(entry->program);
}

const struct name_entry *names_open_tensor(const struct names *names, const struct identity *client,
                                           const Cld__OpenTensor *request, struct error *error) {
    const char *name = request->name;
    const struct name_entry *entry = find_open(names, client, request->owner, name, error);
    if (!entry) return NULL;
    if (entry->program) error_set(error, CLD_INVALID, "\"%s\" is a program, not a tensor", name);
    else if (identity_has_private_workers(client))
        error_set(error, CLD_DENIED,
                  "a client with its own kernels must copy \"%s\" through another connection",
                  name);
    else object_check(&entry->tensor->head, error);
    return error->status ? NULL : entry;
}

// Removing

static void announce(const struct names *names, const struct name_entry *entry, const char *kind) {
    const struct account *owner = entry->holder.account;
    FEED(names->feed, kind, {"name", entry->name}, {"kind", entry->program ? "program" : "tensor"},
         {"uid", .number = owner->uid}, {"tenant", owner->tenant});
}

static void entry_free(struct name_entry *entry) {
    identity_leave(&entry->holder);
    charge_drop(&entry->slot);
    charge_drop(&entry->memory);
    stored_program_unref(entry->program);
    free(entry->name);
    free(entry);
}

static void remove_entry(struct names *names, struct name_entry *entry) {
    announce(names, entry, "name.removed");
    TAILQ_REMOVE(&names->entries, entry, link);
    entry->holder.account->names--;
    entry_free(entry);
}

// A remote client can have an administrator's account, but must not change its global names.
static bool may_remove(const struct identity *client, const struct name_entry *entry,
                       struct error *error) {
    if (!is_controlled_by(entry, client))
        return error_set(error, CLD_DENIED, "\"%s\" belongs to another user or tenant",
                         entry->name);
    return !entry->global || client->is_administrator ||
           error_set(error, CLD_DENIED,
                     "\"%s\" is an administrator's name, which no remote client can change",
                     entry->name);
}

bool names_unpublish(struct names *names, const struct identity *client,
                     const Cld__Unpublish *request, struct error *error) {
    struct name_entry *entry = find_open(names, client, request->owner, request->name, error);
    if (!entry || !may_remove(client, entry, error)) return false;
    remove_entry(names, entry);
    return true;
}

void names_remove_tensors(struct names *names, const struct identity *client,
                          const struct tensor_object *tensor) {
    for (struct name_entry *entry = TAILQ_FIRST(&names->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (entry->tensor_client_id == client->id && (!tensor || entry->tensor == tensor))
            remove_entry(names, entry);
    }
}

void names_clear(struct names *names) {
    for (struct name_entry *entry = TAILQ_FIRST(&names->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        remove_entry(names, entry);
    }
}

// Publishing

// If the order fails for want of descriptors, the program is merely not kept loaded on the device.
static void keep_loaded(struct name_entry *entry, uint32_t device) {
    struct stored_program *program = entry->program;
    if (!program || !(program->devices & DEVICE_BIT(device))) return;
    Cld__Order order = order_to_load(program, PROGRAM_HANDLE);
    identity_send(&entry->holder, device, &order, program->fds, program->fd_count);
}

void names_restore(struct names *names, uint32_t device) {
    struct name_entry *entry;
    TAILQ_FOREACH (entry, &names->entries, link) {
        entry->holder.joined &= ~DEVICE_BIT(device);
        keep_loaded(entry, device);
    }
}

// `old` is the account's own entry of that name, or NULL.
static bool check_name(const struct identity *client, char *name, const struct name_entry *old,
                       struct error *error) {
    if (!*name || strlen(name) > MAX_NAME_BYTES || !sanitize_line(name))
        return error_set(error, CLD_INVALID,
                         "a name is 1 to %d bytes of UTF-8, with no control characters",
                         MAX_NAME_BYTES);
    if (old) return may_remove(client, old, error);
    return client->account->names < MAX_NAMES ||
           error_set(error, CLD_OVER_QUOTA, "a user or tenant may publish %d names", MAX_NAMES);
}

static bool check_object(struct object *object, struct error *error) {
    const struct program_object *program = as_program(object);
    const struct tensor_object *tensor = as_tensor(object);
    if ((!program && !tensor) || object->released)
        return error_set(error, CLD_INVALID, "only a program or a tensor can be published");
    if (!object_check(object, error)) return false;
    if (program)
        return program->stored->loaded ||
               error_set(error, CLD_INVALID, "the program is still loading");
    if (!tensor->request)
        return error_set(error, CLD_DENIED, "only the client that made a tensor can publish it");
    return !tensor->request->resizable ||
           error_set(error, CLD_INVALID, "a resizable tensor cannot be published");
}

// A program remembers its first name, so that a client can open the same version again.
static void hold_program(struct names *names, struct name_entry *entry,
                         struct stored_program *program) {
    entry->program = stored_program_ref(program);
    for (uint32_t device = 0; device < entry->holder.pool->device_count; device++)
        keep_loaded(entry, device);
    if (program->name) return;
    program->name = duplicate(entry->name, strlen(entry->name) + 1);
    program->publisher = entry->holder.account;
    LIST_INSERT_HEAD(&names->programs, program, link);
}

static void insert_entry(struct names *names, struct name_entry *entry) {
    struct name_entry *later;
    TAILQ_FOREACH (later, &names->entries, link)
        if (strcmp(later->name, entry->name) > 0) break;
    if (later) TAILQ_INSERT_BEFORE(later, entry, link);
    else TAILQ_INSERT_TAIL(&names->entries, entry, link);
    entry->holder.account->names++;
}

bool names_publish(struct names *names, const struct identity *client, const Cld__Publish *request,
                   struct object *object, struct error *error) {
    struct account *account = client->account;
    struct name_entry *old = find_own(names, client, request->name);
    if (identity_has_private_workers(client))
        return error_set(error, CLD_DENIED, "a client with its own kernels cannot publish");
    if (!check_name(client, request->name, old, error) || !check_object(object, error))
        return false;
    // Otherwise a client could republish for all what the program's owner had meant for a few.
    const struct program_object *program = as_program(object);
    if (program && program->stored->name && program->stored->publisher != account &&
        !client->is_administrator)
        return error_set(error, CLD_DENIED, "the program belongs to another user or tenant");
    struct charge *slot =
        old ? charge_ref(old->slot) : charge_new(account, RESOURCE_HANDLES, 1, NULL, error);
    if (!slot) return false;

    struct name_entry *entry = allocate(1, sizeof *entry);
    *entry = (struct name_entry){duplicate(request->name, strlen(request->name) + 1),
                                 client->is_administrator, request->access,
                                 identity_new(client->pool, account, 1), slot};
    if (program) {
        entry->memory = charge_ref(object->memory);
        hold_program(names, entry, program->stored);
    } else {
        entry->tensor = as_tensor(object);
        entry->tensor_client_id = client->id;
        entry->tensor->published = true;
    }
    struct name_entry *global = entry->global ? names_find_global(names, entry->name) : NULL;
    insert_entry(names, entry);
    if (global && global != old) remove_entry(names, global);
    if (old) remove_entry(names, old);
    announce(names, entry, "name.published");
    return true;
}
