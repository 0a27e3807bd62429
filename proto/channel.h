// Frames over a stream socket, for both ends of every link.
//
// A frame is two little-endian 32-bit numbers, the size of its message and the count of its
// descriptors, and then the message. The descriptors travel with the frame's first byte. A channel
// never blocks, raises no signal and is not thread-safe.
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    PROTOCOL_VERSION = 1,
    FRAME_MAX_SIZE = 64 << 20,
    FRAME_MAX_FDS = 16,
    MAX_HANDLE = 1 << 20,
    INLINE_DATA_LIMIT = 32 << 10, // Larger tensors are cheaper to pass in shared memory.
    CHUNK_SIZE = 256 << 10,       // Over TLS, tensors are sent in pieces of this size.
};

#define OWN_KERNELS "own_kernels"   // The capability of a client that brings OpenCL C.
#define PROGRESS "progress"         // The capability of a client that takes Progress replies.
#define WEIGHT_FILES "weight_files" // The capability of a client that takes WeightFile replies.

struct frame {
    const uint8_t *bytes; // Valid until the next channel_fill.
    size_t size;
    int fds[FRAME_MAX_FDS]; // The receiver closes them, with frame_close_fds.
    size_t fd_count;
};

enum channel_result {
    CHANNEL_OK,
    CHANNEL_AGAIN,  // The socket has no more bytes, or no more room, for now.
    CHANNEL_CLOSED, // The peer is gone.
    CHANNEL_BROKEN, // The framing is broken, and channel.problem says how.
};

struct outgoing_frame;

// A layer between a channel and its socket, such as TLS. Its calls behave as recv and send do on a
// non-blocking socket. It cannot carry descriptors.
struct transport {
    ssize_t (*receive)(struct transport *transport, void *bytes, size_t size);
    ssize_t (*send)(struct transport *transport, const void *bytes, size_t size);
};

struct channel {
    int fd;
    struct transport *transport; // Borrowed, or NULL.
    const char *problem;
    size_t max_size; // The limit for a received message. FRAME_MAX_SIZE unless changed.
    size_t backlog;  // Bytes queued and not yet sent.
    size_t awaited;  // The size of the message that has arrived only in part, or 0.

    uint8_t *input;
    size_t input_start, input_end, input_capacity;
    int fds[2 * FRAME_MAX_FDS];
    size_t fd_count;
    struct outgoing_frame *first, *last;
    struct outgoing_frame *spare; // A small frame that has been sent, for the next to reuse.
};

// Takes ownership of `fd`.
void channel_init(struct channel *channel, int fd);
void channel_deinit(struct channel *channel);

// Reads from the socket once. Take every whole frame with channel_next before filling again.
enum channel_result channel_fill(struct channel *channel);
enum channel_result channel_next(struct channel *channel, struct frame *frame);
// Shrinks the input buffer after a large frame. Like channel_fill, it invalidates earlier frames.
void channel_trim(struct channel *channel);

// Queues a frame, with duplicates of `fds`. False when memory or descriptors have run out.
bool channel_queue(struct channel *channel, const ProtobufCMessage *message, const int *fds,
                   size_t fd_count);
// Sends as much of the queue as the socket takes. CHANNEL_OK once nothing is left to send.
enum channel_result channel_flush(struct channel *channel);

void frame_close_fds(struct frame *frame);
