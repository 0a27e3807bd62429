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

// Turns Nagle's algorithm off and keepalive on, so that small frames go out at once and an idle
// connection fails once its peer has vanished.
void tcp_tune(int fd);
// Whether the peer has left data unacknowledged for as long as keepalive would wait. Keepalive does
// not cover that case, and the kernel would go on retransmitting for a quarter of an hour.
bool tcp_peer_has_vanished(int fd);
