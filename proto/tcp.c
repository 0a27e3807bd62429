#include "proto/tcp.h"

#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { IDLE_S = 10, PROBE_S = 5, PROBES = 4, SILENCE_MS = 1000 * (IDLE_S + PROBES * PROBE_S) };

bool names_tls(const char *text) { return strncasecmp(text, TLS_SCHEME, strlen(TLS_SCHEME)) == 0; }

bool address_parse(struct address *address, const char *text) {
    const char *host = names_tls(text) ? text + strlen(TLS_SCHEME) : text;
    bool bracketed = *host == '[';
    host += bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":/ ");
    const char *separator = bracketed ? "]:" : ":";
    if (!length || length >= sizeof address->host ||
        strncmp(host + length, separator, strlen(separator)) != 0)
        return false;
    const char *port = host + length + strlen(separator);
    size_t digits = strspn(port, "0123456789");
    if (!digits || digits >= sizeof address->port || strtol(port, NULL, 10) > UINT16_MAX)
        return false;
    snprintf(address->host, sizeof address->host, "%.*s", (int)length, host);
    snprintf(address->port, sizeof address->port, "%.*s", (int)digits, port);
    const char *rest = port + digits + (port[digits] == '/');
    return !rest[strspn(rest, " \t\r\n")];
}

// TCP_USER_TIMEOUT is left alone: it would also cut off a live peer that is not reading just now.
void tcp_tune(int fd) {
    static const struct {
        int level, name, value;
    } options[] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                   {IPPROTO_TCP, TCP_KEEPIDLE, IDLE_S},
                   {IPPROTO_TCP, TCP_KEEPINTVL, PROBE_S},
                   {IPPROTO_TCP, TCP_KEEPCNT, PROBES},
                   {SOL_SOCKET, SO_KEEPALIVE, 1}};
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

bool tcp_peer_has_vanished(int fd) {
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return (info.tcpi_retransmits || info.tcpi_probes >= PROBES) &&
           info.tcpi_last_ack_recv > SILENCE_MS && info.tcpi_last_data_recv > SILENCE_MS;
}
