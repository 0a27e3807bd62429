// Framing, over a pair of sockets.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cld.pb-c.h"
#include "proto/channel.h"
#include "proto/unpack.h"
#include "tests/support/check.h"

static struct channel near, far;
static size_t descriptors_before;

static int open_pair(void **state) {
    (void)state;
    descriptors_before = count_descriptors();
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    channel_init(&near, ends[0]);
    channel_init(&far, ends[1]);
    return 0;
}

static int close_pair(void **state) {
    (void)state;
    channel_deinit(&near);
    channel_deinit(&far);
    assert_int_equal(count_descriptors(), descriptors_before);
    return 0;
}

static void queue_text(const char *text, const int *fds, size_t fd_count) {
    Cld__Property message = CLD__PROPERTY__INIT;
    message.key = (char *)text;
    assert_true(channel_queue(&near, &message.base, fds, fd_count));
}

static enum channel_result pump(struct frame *frame) {
    for (;;) {
        channel_flush(&near);
        enum channel_result result = channel_next(&far, frame);
        if (result != CHANNEL_AGAIN) return result;
        result = channel_fill(&far);
        if (result != CHANNEL_OK) return result;
    }
}

static struct frame expect_text(const char *text, size_t fd_count) {
    struct frame frame = {0};
    assert_int_equal(pump(&frame), CHANNEL_OK);
    Cld__Property *message = message_unpack(&cld__property__descriptor, frame.bytes, frame.size);
    assert_string_equal(message->key, text);
    assert_int_equal(frame.fd_count, fd_count);
    message_free(message);
    return frame;
}

static void expect_broken(const char *problem) {
    struct frame frame;
    assert_int_equal(pump(&frame), CHANNEL_BROKEN);
    assert_contains(far.problem, problem);
}

static void send_header(uint32_t size, uint32_t fd_count) {
    uint32_t header[] = {size, fd_count};
    assert_int_equal(write(near.fd, header, sizeof header), sizeof header);
}

TEST(frames_arrive_in_order_even_empty_ones) {
    const char *texts[] = {"first", "", "third"};
    for (size_t i = 0; i < 3; i++) queue_text(texts[i], NULL, 0);
    for (size_t i = 0; i < 3; i++) expect_text(texts[i], 0);
    assert_int_equal(near.backlog, 0);
    assert_int_equal(pump(&(struct frame){0}), CHANNEL_AGAIN);
}

TEST(a_frame_can_come_byte_by_byte) {
    const char bytes[] = "\4\0\0\0\0\0\0\0\x0a\2hi";
    for (size_t i = 0; i < sizeof bytes - 1; i++) {
        assert_int_equal(pump(&(struct frame){0}), CHANNEL_AGAIN);
        assert_int_equal(write(near.fd, &bytes[i], 1), 1);
    }
    expect_text("hi", 0);
}

TEST(a_frame_can_be_larger_than_the_socket) {
    enum { SIZE = 8 << 20 };
    char *text = calloc(SIZE + 1, 1);
    memset(text, 'x', SIZE);
    queue_text(text, NULL, 0);
    assert_int_equal(channel_flush(&near), CHANNEL_AGAIN);
    assert_in_range(near.backlog, 1, SIZE);
    expect_text(text, 0);
    free(text);
}

TEST(descriptors_stay_with_their_frame) {
    int files[] = {memfd_create("one", 0), memfd_create("two", 0)};
    assert_int_equal(ftruncate(files[1], 2), 0);
    queue_text("none", NULL, 0);
    queue_text("both", files, 2);
    queue_text("none", NULL, 0);
    close(files[0]);
    close(files[1]);

    expect_text("none", 0);
    struct frame frame = expect_text("both", 2);
    assert_int_equal(lseek(frame.fds[1], 0, SEEK_END), 2);
    assert_int_equal(fcntl(frame.fds[0], F_GETFD), FD_CLOEXEC);
    frame_close_fds(&frame);
    expect_text("none", 0);
}

TEST(descriptors_that_nobody_took_are_closed) {
    queue_text("received", &near.fd, 1);
    channel_flush(&near);
    assert_int_equal(channel_fill(&far), CHANNEL_OK);
    queue_text("never sent", &near.fd, 1);
}

TEST(a_frame_over_the_limit_breaks_the_channel) {
    send_header(FRAME_MAX_SIZE + 1, 0);
    expect_broken("size limit");
}

TEST(too_many_descriptors_break_the_channel) {
    send_header(0, FRAME_MAX_FDS + 1);
    expect_broken("too many descriptors");
}

TEST(missing_descriptors_break_the_channel) {
    send_header(0, 1);
    expect_broken("lacks its descriptors");
}

TEST(a_claimed_size_allocates_nothing) {
    send_header(FRAME_MAX_SIZE, 0);
    assert_int_equal(pump(&(struct frame){0}), CHANNEL_AGAIN);
    assert_in_range(far.input_capacity, 0, 1 << 20);
}

TEST(a_closed_peer_raises_no_signal) {
    channel_deinit(&far);
    queue_text("anyone?", NULL, 0);
    assert_int_equal(channel_flush(&near), CHANNEL_CLOSED);
    assert_int_equal(channel_fill(&near), CHANNEL_CLOSED);
}

int main(void) { return run_tests_between(open_pair, close_pair); }
