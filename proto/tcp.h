// What both ends of a connection over TCP have in common.
#pragma once

#include <netdb.h>
#include <stdbool.h>

#define TLS_SCHEME "tls://"

struct address {
    char host[NI_MAXHOST], port[sizeof "65535"];
};

// Whether the text begins with TLS_SCHEME.
bool names_tls(const char *text);
// Reads HOST:PORT or [HOST]:PORT, with or without TLS_SCHEME.
bool address_parse(struct address *address, const char *text);

// Small frames go out at once, and an idle connection fails once its peer has vanished.
void tcp_tune(int fd);
// The same verdict for a peer that has bytes to acknowledge, which the kernel would go on sending
// for a quarter of an hour.
bool tcp_peer_has_vanished(int fd);
