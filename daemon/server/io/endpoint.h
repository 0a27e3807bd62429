// One end of a channel to a client or another process, driven by the event loop.
//
// Each turn of the loop reads once and takes a bounded number of frames, so no peer can stall it.
// Handlers run from the loop only, never from inside a call below, and may free the endpoint.
#pragma once

#include <uv.h>

#include "proto/channel.h"

struct endpoint;

struct endpoint_handlers {
    // Descriptors that are left in the frame are closed afterwards.
    void (*frame)(void *owner, struct frame *frame);
    // Optional. The backlog is back at 0.
    void (*drained)(void *owner);
    // `problem` is NULL if the peer just left. The handler must free the endpoint.
    void (*ended)(void *owner, const char *problem);
    // Optional. Every whole frame has been taken. `size` is the full size of the message that has
    // partly arrived, or 0 if none has.
    void (*awaiting)(void *owner, size_t size);
};

// Until it has a socket, an endpoint only queues.
struct endpoint *endpoint_new(uv_loop_t *loop, const struct endpoint_handlers *handlers,
                              void *owner);
// Takes ownership of `fd`.
void endpoint_attach(struct endpoint *endpoint, int fd);
// Drops what is unsent. No handler runs afterwards.
void endpoint_free(struct endpoint *endpoint);

int endpoint_fd(const struct endpoint *endpoint);
void endpoint_set_frame_limit(struct endpoint *endpoint, size_t bytes);
// A paused endpoint takes no frames. It still sends, and still notices a hang-up.
void endpoint_pause(struct endpoint *endpoint, bool paused);

// False, with nothing sent, only if there are no descriptors left to duplicate `fds` with.
bool endpoint_send(struct endpoint *endpoint, const ProtobufCMessage *message, const int *fds,
                   size_t fd_count);
// Sends no earlier than the next turn, so that `drained` is sure to follow.
void endpoint_send_later(struct endpoint *endpoint, const ProtobufCMessage *message);
// The bytes that have had to wait since the queue was last empty. A descriptor counts as 64 KiB.
size_t endpoint_backlog(const struct endpoint *endpoint);
// The bytes in its buffers for receiving and sending.
size_t endpoint_buffered_bytes(const struct endpoint *endpoint);
// The descriptors in those buffers. Some that it counts may have been sent since.
size_t endpoint_descriptors(const struct endpoint *endpoint);
// Whether descriptors have arrived ahead of the rest of their frame.
bool endpoint_has_stray_descriptors(const struct endpoint *endpoint);
