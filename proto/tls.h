// What libcld-tls gives to libcld, which loads it at the first tls:// address. It is private to the
// two, which must be of one release.
#pragma once

#include "cld.h"
#include "proto/channel.h"

#define TLS_LIBRARY_FILE "libcld-tls.so.0"
#define TLS_LIBRARY_SYMBOL "cld_tls_library"

// "" where there is none.
struct tls_files {
    const char *certificate, *key, *authority;
};

struct tls_session {
    struct transport transport;
    int fd;            // The caller's to close, if connecting succeeded.
    cld_status status; // Of the first failure that is more than the peer's leaving.
    char message[1024];
};

struct tls_library {
    const char *release;
    // Blocks until the daemon has proved its name, or for a limited time. `address` must outlive
    // the session. NULL if memory has run out.
    struct tls_session *(*connect)(const char *address, const struct tls_files *files);
    // Never touches the socket.
    void (*free)(struct tls_session *session);
    // SHA-256.
    bool (*digest)(const void *bytes, size_t size, uint8_t *digest);
};
