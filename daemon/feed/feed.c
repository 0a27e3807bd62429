#include "daemon/feed/feed.h"

#include <errno.h>
#include <nanomsg/nn.h>
#include <nanomsg/pubsub.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "proto/channel.h"
#include "proto/unpack.h"
#include "worker.pb-c.h"

// The pause after each event. A nanomsg subscriber buffers one message, and loses the next if that
// arrives before the first has been read.
enum { PAUSE_US = 200 };

static void publish_all(struct channel *channel, int socket) {
    for (struct frame frame; channel_next(channel, &frame) == CHANNEL_OK;) {
        Cld__Event *event =
            message_unpack_trusted(&cld__event__descriptor, frame.bytes, frame.size);
        if (event) nn_send(socket, event->json, strlen(event->json), 0);
        message_free(event);
        if (nn_get_statistic(socket, NN_STAT_CURRENT_CONNECTIONS)) usleep(PAUSE_US);
    }
}

int feed_main(int link, const char *address) {
    umask(0077);
    int socket = nn_socket(AF_SP, NN_PUB);
    if (socket < 0 || nn_bind(socket, address) < 0) {
        log_error("cannot publish on %s: %s", address, nn_strerror(errno));
        return EXIT_FAILURE;
    }
    struct channel channel;
    channel_init(&channel, link);
    for (enum channel_result result = CHANNEL_OK;
         result == CHANNEL_OK || result == CHANNEL_AGAIN;) {
        poll(&(struct pollfd){link, POLLIN}, 1, -1);
        result = channel_fill(&channel);
        publish_all(&channel, socket);
    }
    channel_deinit(&channel);
    nn_close(socket);
    return EXIT_SUCCESS;
}
