// The interface of libcld-tls, which libcld loads at the first tls:// address. It is private to the
// two libraries, which must be of one release.
#pragma once

#include "cld.h"
#include "proto/channel.h"

#define TLS_LIBRARY_FILE "libcld-tls.so.0"
#define TLS_LIBRARY_SYMBOL "cld_tls_library"

// Paths of PEM files. A path is "" if that file is not given.
struct tls_files {
    const char *certificate, *key, *authority;
};

struct tls_session {
    struct transport transport;
    int fd;            // If connecting succeeded, the caller closes the socket.
    cld_status status; // The first failure. A peer that merely closes is not one.
    char message[1024];
};

struct tls_library {
    const char *release;
    // Connects, and blocks until the daemon's certificate is verified or a timeout passes.
    // `address` must outlive the session. NULL if memory has run out.
    struct tls_session *(*connect)(const char *address, const struct tls_files *files);
    // Frees a session without using or closing its socket.
    void (*free)(struct tls_session *session);
    // Computes a SHA-256, for which libcld has no code of its own.
    bool (*digest)(const void *bytes, size_t size, uint8_t *digest);
};
