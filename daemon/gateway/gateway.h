// The gateway: a process that accepts TCP connections, terminates their TLS, and hands each to the
// server as a Unix socket that carries the same bytes. It reads no frame.
//
// It is a process of its own so that handshakes and ciphers take no time from the server's loop,
// and a fault in them costs only the remote connections.
#pragma once

// Takes ownership of `link`, the socket to the server, and returns the exit status.
int gateway_main(int link);
