#include "client/lib/owner.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/client.h"
#include "proto/tcp.h"

#define TENANT_WORD "tenant"

static bool read_number(const char *text, uint32_t *uid) {
    unsigned long long number = strtoull(text, NULL, 10);
    *uid = (uint32_t)number;
    return *text && !text[strspn(text, "0123456789")] && number == *uid;
}

static bool find_user(struct arena *arena, const char *name, uint32_t *uid) {
    enum { ENTRY_ROOM = 16 << 10 };
    struct passwd user, *found = NULL;
    char *room = arena_allocate(arena, ENTRY_ROOM, 1);
    if (room) getpwnam_r(name, &user, room, ENTRY_ROOM, &found);
    if (found) *uid = found->pw_uid;
    return found || error_set(arena->error, CLD_INVALID,
                              "there is no user \"%s\": an owner is a user's name or number, or "
                              "tenant:NAME",
                              name);
}

Cld__Owner *owner_parse(struct arena *arena, const cld_client *client, const char *text) {
    Cld__Owner *owner = text ? ARENA_NEW(arena, Cld__Owner, 1) : NULL;
    char *plain = owner ? arena_text(arena, text) : NULL;
    if (!plain) return NULL;
    cld__owner__init(owner);
    // `cldctl list` writes a space where the colon is.
    size_t word = strcspn(plain, ": ");
    if (word == strlen(TENANT_WORD) && !memcmp(plain, TENANT_WORD, word) && plain[word] &&
        plain[word + 1]) {
        owner->tenant = plain + word + 1;
        return owner;
    }
    if (read_number(plain, &owner->uid)) return owner;
    if (!names_tls(client->connection.socket))
        return find_user(arena, plain, &owner->uid) ? owner : NULL;
    error_set(arena->error, CLD_INVALID,
              "\"%s\" may be another user on the daemon's machine: over TLS, an owner is a user's "
              "number there, or tenant:NAME",
              plain);
    return NULL;
}
