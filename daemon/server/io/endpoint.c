#include "daemon/server/io/endpoint.h"

#include <stdlib.h>

#include "daemon/base/allocate.h"
#include "daemon/base/log.h"

enum { FRAMES_PER_TURN = 64, DESCRIPTOR_WEIGHT = 64 << 10 };

struct endpoint {
    struct channel channel;
    uv_poll_t poll;
    uv_idle_t next_turn; // Takes frames that are already read, for which no poll event comes.
    int events;
    size_t backlog, queued_fds;
    bool paused, has_frames, freed;
    const struct endpoint_handlers *handlers;
    void *owner;
};

static void on_poll(uv_poll_t *poll, int status, int events);
static void on_next_turn(uv_idle_t *idle);

static void watch(struct endpoint *endpoint) {
    if (endpoint->channel.fd < 0) return;
    int events = UV_DISCONNECT;
    if (endpoint->channel.backlog) events |= UV_WRITABLE;
    if (!endpoint->paused && !endpoint->has_frames) events |= UV_READABLE;
    if (events != endpoint->events) uv_poll_start(&endpoint->poll, events, on_poll);
    endpoint->events = events;

    if (!endpoint->paused && endpoint->has_frames)
        uv_idle_start(&endpoint->next_turn, on_next_turn);
    else uv_idle_stop(&endpoint->next_turn);
}

static void end(struct endpoint *endpoint) {
    endpoint->handlers->ended(endpoint->owner, endpoint->channel.problem);
}

static void await_more(struct endpoint *endpoint) {
    channel_trim(&endpoint->channel);
    if (endpoint->handlers->awaiting)
        endpoint->handlers->awaiting(endpoint->owner, endpoint->channel.awaited);
}

static void take_frames(struct endpoint *endpoint) {
    for (int taken = 0; taken < FRAMES_PER_TURN && !endpoint->paused && !endpoint->freed; taken++) {
        struct frame frame;
        enum channel_result result = channel_next(&endpoint->channel, &frame);
        endpoint->has_frames = result == CHANNEL_OK;
        if (result == CHANNEL_BROKEN) end(endpoint);
        if (result == CHANNEL_AGAIN) await_more(endpoint);
        if (result != CHANNEL_OK) break;
        endpoint->handlers->frame(endpoint->owner, &frame);
        frame_close_fds(&frame);
    }
}

static void read_once(struct endpoint *endpoint) {
    enum channel_result result = channel_fill(&endpoint->channel);
    if (result == CHANNEL_OK) {
        endpoint->has_frames = true;
        take_frames(endpoint);
    } else if (result != CHANNEL_AGAIN) {
        end(endpoint);
    }
}

static void write_backlog(struct endpoint *endpoint) {
    enum channel_result result = channel_flush(&endpoint->channel);
    if (result == CHANNEL_OK) {
        endpoint->backlog = endpoint->queued_fds = 0;
        if (endpoint->handlers->drained) endpoint->handlers->drained(endpoint->owner);
    } else if (result != CHANNEL_AGAIN) {
        end(endpoint);
    }
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    struct endpoint *endpoint = poll->data;
    if (status < 0 || (endpoint->paused && (events & UV_DISCONNECT))) end(endpoint);
    else if (events & UV_READABLE) read_once(endpoint);
    if (!endpoint->freed && (events & UV_WRITABLE)) write_backlog(endpoint);
    watch(endpoint);
}

static void on_next_turn(uv_idle_t *idle) {
    take_frames(idle->data);
    watch(idle->data);
}

struct endpoint *endpoint_new(uv_loop_t *loop, const struct endpoint_handlers *handlers,
                              void *owner) {
    struct endpoint *endpoint = allocate(1, sizeof *endpoint);
    endpoint->handlers = handlers;
    endpoint->owner = owner;
    channel_init(&endpoint->channel, -1);
    uv_idle_init(loop, &endpoint->next_turn);
    endpoint->next_turn.data = endpoint->poll.data = endpoint;
    return endpoint;
}

static _Noreturn void out_of_memory(void) {
    log_error("out of memory");
    abort();
}

void endpoint_attach(struct endpoint *endpoint, int fd) {
    endpoint->channel.fd = fd;
    if (uv_poll_init(endpoint->next_turn.loop, &endpoint->poll, fd) < 0) out_of_memory();
    watch(endpoint);
}

static void on_closed(uv_handle_t *handle) { free(handle->data); }

static void close_next_turn(uv_handle_t *handle) {
    struct endpoint *endpoint = handle->data;
    uv_close((uv_handle_t *)&endpoint->next_turn, on_closed);
}

void endpoint_free(struct endpoint *endpoint) {
    if (!endpoint) return;
    endpoint->freed = true;
    uv_idle_stop(&endpoint->next_turn);
    if (endpoint->channel.fd >= 0) uv_close((uv_handle_t *)&endpoint->poll, close_next_turn);
    else uv_close((uv_handle_t *)&endpoint->next_turn, on_closed);
    channel_deinit(&endpoint->channel);
}

int endpoint_fd(const struct endpoint *endpoint) { return endpoint->channel.fd; }

void endpoint_set_frame_limit(struct endpoint *endpoint, size_t bytes) {
    endpoint->channel.max_size = bytes;
}

void endpoint_pause(struct endpoint *endpoint, bool paused) {
    if (endpoint->paused == paused) return;
    endpoint->paused = paused;
    watch(endpoint);
}

bool endpoint_send(struct endpoint *endpoint, const ProtobufCMessage *message, const int *fds,
                   size_t fd_count) {
    struct channel *channel = &endpoint->channel;
    size_t waiting = channel->backlog;
    if (!channel_queue(channel, message, fds, fd_count)) {
        if (fd_count == 0) out_of_memory();
        return false;
    }
    // A failed write leaves the frame queued, so the loop fails again and ends the link.
    if (waiting == 0 && channel->fd >= 0 && channel_flush(channel) == CHANNEL_OK) return true;
    endpoint->backlog += channel->backlog - waiting + fd_count * DESCRIPTOR_WEIGHT;
    endpoint->queued_fds += fd_count;
    watch(endpoint);
    return true;
}

void endpoint_send_later(struct endpoint *endpoint, const ProtobufCMessage *message) {
    size_t waiting = endpoint->channel.backlog;
    if (!channel_queue(&endpoint->channel, message, NULL, 0)) out_of_memory();
    endpoint->backlog += endpoint->channel.backlog - waiting;
    watch(endpoint);
}

size_t endpoint_backlog(const struct endpoint *endpoint) { return endpoint->backlog; }

size_t endpoint_buffered_bytes(const struct endpoint *endpoint) {
    return endpoint->channel.input_capacity + endpoint->channel.backlog;
}

size_t endpoint_descriptors(const struct endpoint *endpoint) {
    return endpoint->channel.fd_count + endpoint->queued_fds;
}

bool endpoint_has_stray_descriptors(const struct endpoint *endpoint) {
    return endpoint->channel.fd_count && !endpoint->has_frames;
}
