// What one client may take of the server. docs/reference/limits.md states these for those who write
// clients.
#pragma once

#include <stdint.h>

#define ALL_DEVICES UINT64_MAX
#define DEVICE_BIT(device) (UINT64_C(1) << (device))

enum {
    MAX_DEVICES = 64, // A set of devices is the bits of one word.

    // Past these, the connection is closed.
    HANDSHAKE_MS = 5000,
    MAX_HELLO_BYTES = 64 << 10,
    MAX_WRITE_BYTES = 1 << 20,
    MAX_REMOTE_CONNECTIONS = 1280,    // Of all accounts, and of strangers.
    MAX_PRIVATE_CLIENTS = 32,         // Of one account.
    PRIVATE_CLIENT_BYTES = 256 << 20, // Of host memory, which each of those is charged.

    // Past these, a request fails.
    MAX_PREDECESSORS = 1024,
    MAX_KEPT_DESCRIPTORS = 1024,
    MAX_WEIGHT = 1000,
    MAX_NAME_BYTES = 128,
    MAX_NAMES = 1024,    // Of one account.
    MAX_BUFFERS = 16384, // Likewise.

    MAX_FREE_FRAME_BYTES = 2 << 20, // A remote client pays for a larger one while it arrives.
    MAX_IDLE_BLOBS = 64,            // Of one account. Older ones are forgotten.
    MAX_LABEL_BYTES = 64,           // The rest is cut off.

    // Past these, the server reads no more from the client until the excess has cleared.
    MAX_UNANSWERED = 4096,
    MAX_UNANSWERED_BYTES = 128 << 20,
    MAX_ACCOUNT_JOBS = 32768, // With more, each client of the account may have only a few:
    FEW_UNANSWERED = 32,
    MAX_BACKLOG_BYTES = 4 << 20, // Of unread replies, and of orders queued for one worker.

    // The last descriptors of the process are for passing through, and for starting workers.
    RESERVED_DESCRIPTORS = 64,
};
