#include "daemon/server/io/remote_address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "daemon/base/log.h"

void format_socket_address(char text[ADDRESS_TEXT_SIZE], int fd, bool of_peer) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (of_peer) getpeername(fd, (struct sockaddr *)&address, &size);
    else getsockname(fd, (struct sockaddr *)&address, &size);
    char host[64] = "?", port[8] = "?";
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, ADDRESS_TEXT_SIZE, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

void log_refusal(const char *address, const char *reason) {
    enum { LINES_PER_SECOND = 10 };
    static uint64_t second, lines;
    uint64_t now = uv_hrtime() / 1000000000;
    if (now != second) second = now, lines = 0;
    if (lines++ < LINES_PER_SECOND) log_warning("refused %s: %s", address, reason);
}
