#include "proto/channel.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READ_SIZE = 64 << 10, MODEST_CAPACITY = 2 << 20, LARGEST_SPARE = 8 << 10 };

struct header {
    uint32_t size, fd_count;
};

struct outgoing_frame {
    struct outgoing_frame *next;
    int fds[FRAME_MAX_FDS];
    size_t fd_count, size, sent, capacity;
    uint8_t bytes[];
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FRAME_MAX_FDS * sizeof(int))];
};

static void close_all(const int *fds, size_t *count) {
    while (*count) close(fds[--*count]);
}

static enum channel_result broken(struct channel *channel, const char *problem) {
    channel->problem = problem;
    return CHANNEL_BROKEN;
}

void frame_close_fds(struct frame *frame) { close_all(frame->fds, &frame->fd_count); }

void channel_init(struct channel *channel, int fd) {
    *channel = (struct channel){.fd = fd, .max_size = FRAME_MAX_SIZE};
}

static struct outgoing_frame *outgoing_new(struct channel *channel, size_t size) {
    struct outgoing_frame *spare = channel->spare;
    bool reuses = spare && spare->capacity >= size;
    struct outgoing_frame *frame = reuses ? spare : malloc(sizeof *frame + size);
    if (!frame) return NULL;
    if (reuses) channel->spare = NULL;
    *frame = (struct outgoing_frame){.size = size, .capacity = reuses ? frame->capacity : size};
    return frame;
}

// The largest of the small frames becomes the spare.
static void outgoing_free(struct channel *channel, struct outgoing_frame *frame) {
    close_all(frame->fds, &frame->fd_count);
    struct outgoing_frame *spare = channel->spare;
    bool keeps = frame->capacity <= LARGEST_SPARE && (!spare || frame->capacity > spare->capacity);
    if (keeps) channel->spare = frame;
    free(keeps ? spare : frame);
}

static void drop_first(struct channel *channel) {
    struct outgoing_frame *frame = channel->first;
    channel->first = frame->next;
    outgoing_free(channel, frame);
}

void channel_deinit(struct channel *channel) {
    while (channel->first) drop_first(channel);
    close_all(channel->fds, &channel->fd_count);
    free(channel->input);
    free(channel->spare);
    if (channel->fd >= 0) close(channel->fd);
    channel_init(channel, -1);
}

static size_t move_to_front(struct channel *channel) {
    size_t held = channel->input_end - channel->input_start;
    if (channel->input_start) memmove(channel->input, channel->input + channel->input_start, held);
    channel->input_start = 0;
    return channel->input_end = held;
}

static bool resize(struct channel *channel, size_t capacity) {
    if (capacity == channel->input_capacity) return true;
    uint8_t *input = realloc(channel->input, capacity);
    if (!input) return false;
    channel->input = input;
    channel->input_capacity = capacity;
    return true;
}

// The buffer grows with the bytes that have arrived, never with the size that a header claims.
static bool make_room(struct channel *channel) {
    size_t held = move_to_front(channel);
    if (held == 0) return resize(channel, READ_SIZE);
    return held < channel->input_capacity || resize(channel, 2 * held);
}

void channel_trim(struct channel *channel) {
    size_t held = channel->input_end - channel->input_start;
    if (channel->input_capacity > MODEST_CAPACITY && held < channel->input_capacity / 4)
        resize(channel, move_to_front(channel) + READ_SIZE);
}

static bool keep_fds(struct channel *channel, struct msghdr *message) {
    bool fit = !(message->msg_flags & MSG_CTRUNC);
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
        for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof fd, sizeof fd);
            fit = fit && channel->fd_count < sizeof channel->fds / sizeof fd;
            if (fit) channel->fds[channel->fd_count++] = fd;
            else close(fd);
        }
    }
    return fit;
}

enum channel_result channel_fill(struct channel *channel) {
    if (!make_room(channel)) return broken(channel, "out of memory");
    struct iovec room = {channel->input + channel->input_end,
                         channel->input_capacity - channel->input_end};
    union control control;
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    struct transport *transport = channel->transport;
    ssize_t size = transport ? transport->receive(transport, room.iov_base, room.iov_len)
                             : recvmsg(channel->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return CHANNEL_AGAIN;
    if (size <= 0) return CHANNEL_CLOSED;
    channel->input_end += (size_t)size;
    if (transport || keep_fds(channel, &message)) return CHANNEL_OK;
    return broken(channel, "too many descriptors");
}

enum channel_result channel_next(struct channel *channel, struct frame *frame) {
    size_t held = channel->input_end - channel->input_start;
    if (held == 0 && channel->fd_count) return broken(channel, "descriptors outside any frame");
    struct header header;
    channel->awaited = 0;
    if (held < sizeof header) return CHANNEL_AGAIN;
    memcpy(&header, channel->input + channel->input_start, sizeof header);
    size_t size = le32toh(header.size), fd_count = le32toh(header.fd_count);
    if (size > channel->max_size) return broken(channel, "a frame is over the size limit");
    if (fd_count > FRAME_MAX_FDS) return broken(channel, "too many descriptors");
    if (held - sizeof header < size) {
        channel->awaited = size;
        return CHANNEL_AGAIN;
    }
    if (fd_count > channel->fd_count) return broken(channel, "a frame lacks its descriptors");

    frame->bytes = channel->input + channel->input_start + sizeof header;
    frame->size = size;
    frame->fd_count = fd_count;
    memcpy(frame->fds, channel->fds, fd_count * sizeof(int));
    channel->fd_count -= fd_count;
    memmove(channel->fds, channel->fds + fd_count, channel->fd_count * sizeof(int));
    channel->input_start += sizeof header + size;
    return CHANNEL_OK;
}

bool channel_queue(struct channel *channel, const ProtobufCMessage *message, const int *fds,
                   size_t fd_count) {
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size > UINT32_MAX || fd_count > FRAME_MAX_FDS) return false;
    struct header header = {htole32((uint32_t)size), htole32((uint32_t)fd_count)};
    struct outgoing_frame *frame = outgoing_new(channel, sizeof header + size);
    if (!frame) return false;
    for (; frame->fd_count < fd_count; frame->fd_count++) {
        frame->fds[frame->fd_count] = fcntl(fds[frame->fd_count], F_DUPFD_CLOEXEC, 0);
        if (frame->fds[frame->fd_count] >= 0) continue;
        outgoing_free(channel, frame);
        return false;
    }
    memcpy(frame->bytes, &header, sizeof header);
    protobuf_c_message_pack(message, frame->bytes + sizeof header);

    *(channel->first ? &channel->last->next : &channel->first) = frame;
    channel->last = frame;
    channel->backlog += frame->size;
    return true;
}

static ssize_t send_part(const struct channel *channel, struct outgoing_frame *frame) {
    struct iovec rest = {frame->bytes + frame->sent, frame->size - frame->sent};
    if (channel->transport)
        return channel->transport->send(channel->transport, rest.iov_base, rest.iov_len);
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
    union control control = {0};
    if (frame->fd_count) {
        size_t size = frame->fd_count * sizeof(int);
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), frame->fds, size);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(channel->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

enum channel_result channel_flush(struct channel *channel) {
    while (channel->first) {
        struct outgoing_frame *frame = channel->first;
        ssize_t size = send_part(channel, frame);
        if (size < 0) return errno == EAGAIN || errno == EINTR ? CHANNEL_AGAIN : CHANNEL_CLOSED;
        close_all(frame->fds, &frame->fd_count);
        frame->sent += (size_t)size;
        channel->backlog -= (size_t)size;
        if (frame->sent == frame->size) drop_first(channel);
    }
    return CHANNEL_OK;
}
