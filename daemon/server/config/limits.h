// What one client may take of the server, whatever the configuration says. docs/reference/limits.md
// states these limits for those who write clients.
#pragma once

#include <stdint.h>

// Two special values of a configured limit.
#define UNLIMITED UINT64_MAX
#define LIMIT_AUTO (UINT64_MAX - 1)

#define ALL_DEVICES UINT64_MAX
#define DEVICE_BIT(device) (UINT64_C(1) << (device))

enum {
    MAX_DEVICES = 64, // A set of devices is the bits of one word.

    // Past these limits, the connection is closed.
    HANDSHAKE_MS = 5000,
    MAX_HELLO_BYTES = 64 << 10,
    MAX_WRITE_BYTES = 1 << 20,
    MAX_REMOTE_CONNECTIONS = 1280,    // In all, whether authenticated or not.
    MAX_PRIVATE_CLIENTS = 32,         // Clients with private workers, for each account.
    PRIVATE_CLIENT_BYTES = 256 << 20, // The host memory that such a client is charged.

    // Past these limits, a request fails.
    MAX_PREDECESSORS = 1024,
    MAX_KEPT_DESCRIPTORS = 1024,
    MAX_WEIGHT = 1000,
    MAX_NAME_BYTES = 128,
    MAX_NAMES = 1024,    // Published names, for each account.
    MAX_BUFFERS = 16384, // Buffers of remote clients, for each account.

    MAX_FREE_FRAME_BYTES = 2 << 20, // A remote client is charged for a larger frame as it arrives.
    MAX_IDLE_BLOBS = 64,            // Cached for each account. Older blobs are evicted.
    MAX_LABEL_BYTES = 64,           // A longer label is cut short.

    // Past these limits, the server reads no more from the client until the excess has cleared.
    MAX_PENDING = 4096, // Loads and jobs that a worker has yet to answer.
    MAX_PENDING_BYTES = 128 << 20,
    BUSY_ACCOUNT_JOBS = 32768,
    MAX_PENDING_IF_BUSY = 32,    // Replaces MAX_PENDING while the account has BUSY_ACCOUNT_JOBS.
    MAX_BACKLOG_BYTES = 4 << 20, // Unread replies, or orders queued for one worker.

    // The last descriptors of the process are for passing through, and for starting workers.
    RESERVED_DESCRIPTORS = 64,
};
