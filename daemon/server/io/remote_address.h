// The addresses of TCP connections, as the logs of the server and the gateway give them.
#pragma once

#include <stdbool.h>

enum { ADDRESS_TEXT_SIZE = 80 };

// Writes the address of one end of a socket, such as "192.0.2.1:7443" or "[::1]:7443".
void format_socket_address(char text[ADDRESS_TEXT_SIZE], int fd, bool of_peer);
// Logs that a remote client was refused. Anyone can cause that, so the log is rate-limited.
void log_refusal(const char *address, const char *reason);
