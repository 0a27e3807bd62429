#include "daemon/server/relay.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "daemon/server/config/limits.h"
#include "daemon/server/io/gateway_link.h"
#include "proto/tcp.h"

enum {
    RECORDS_PER_TURN = 4,
    BUFFER_SIZE = RECORDS_PER_TURN * SSL3_RT_MAX_PLAIN_LENGTH,
    LINGER_MS = 1000,
    CHECK_MS = 5000,
};

enum relay_state {
    RELAY_NEW, // Nothing has come yet.
    RELAY_SHAKING_HANDS,
    RELAY_OPEN,
    RELAY_LINGERING, // Closing with bytes unread would reset the connection, and lose our last.
    RELAY_CLOSED,
};

struct side {
    int fd, events;
    uv_poll_t poll;
};

struct direction {
    size_t start, end;
    uint8_t bytes[BUFFER_SIZE];
};

struct relay {
    struct relays *relays;
    TAILQ_ENTRY(relay) link;
    enum relay_state state;
    char address[ADDRESS_TEXT_SIZE];
    SSL *ssl;
    struct side client, server;
    uv_timer_t timer;
    bool abandoned;   // By the server, at the latest check.
    unsigned handles; // Of libuv, and not yet closed.
    struct direction inward, outward;
};

static void on_poll(uv_poll_t *poll, int status, int events);

static void watch(struct side *side, int events) {
    if (events == side->events) return;
    side->events = events;
    if (events) uv_poll_start(&side->poll, events, on_poll);
    else uv_poll_stop(&side->poll);
}

static bool side_open(struct relay *relay, struct side *side, int fd) {
    if (uv_poll_init(relay->relays->loop, &side->poll, fd) < 0) {
        close(fd);
        return false;
    }
    side->fd = fd;
    side->poll.data = relay;
    relay->handles++;
    return true;
}

// What a call of OpenSSL that moved nothing is waiting for. 0 if it has failed.
static int awaited_event(const struct relay *relay, int result) {
    switch (SSL_get_error(relay->ssl, result)) {
    case SSL_ERROR_WANT_READ: return UV_READABLE;
    case SSL_ERROR_WANT_WRITE: return UV_WRITABLE;
    default: return 0;
    }
}

// Closing

static void on_closed(uv_handle_t *handle) {
    struct relay *relay = handle->data;
    if (--relay->handles == 0) free(relay);
}

static void side_close(struct side *side) {
    if (side->fd < 0) return;
    uv_close((uv_handle_t *)&side->poll, on_closed);
    close(side->fd);
    side->fd = -1;
}

static void relay_close(struct relay *relay) {
    relay->state = RELAY_CLOSED;
    TAILQ_REMOVE(&relay->relays->all, relay, link);
    relay->relays->count--;
    SSL_free(relay->ssl);
    side_close(&relay->client);
    side_close(&relay->server);
    uv_close((uv_handle_t *)&relay->timer, on_closed);
}

static void on_timeout(uv_timer_t *timer) { relay_close(timer->data); }

// For ends that no event tells of: a client that has vanished, and one that the server has
// dismissed but that does not read the rest.
static void on_check(uv_timer_t *timer) {
    struct relay *relay = timer->data;
    if (tcp_peer_has_vanished(relay->client.fd) || relay->abandoned) relay_close(relay);
    else relay->abandoned = poll(&(struct pollfd){relay->server.fd, POLLRDHUP}, 1, 0) > 0;
}

static void linger(struct relay *relay) {
    relay->state = RELAY_LINGERING;
    side_close(&relay->server);
    shutdown(relay->client.fd, SHUT_WR);
    watch(&relay->client, UV_READABLE);
    uv_timer_start(&relay->timer, on_timeout, LINGER_MS, 0);
}

static void discard_input(struct relay *relay) {
    ssize_t size = read(relay->client.fd, relay->inward.bytes, BUFFER_SIZE);
    if (size == 0 || (size < 0 && errno != EAGAIN)) relay_close(relay);
}

// Passing bytes. Each call moves a buffer at most, so that all relays get their turn.

// These two add to the events that each side waits for, and return false at the end.
static bool move_inward(struct relay *relay, int *client_events, int *server_events) {
    struct direction *inward = &relay->inward;
    int awaited = UV_READABLE;
    if (inward->start == inward->end) {
        inward->start = inward->end = 0;
        // There is always room for a whole record: no event would tell of a rest inside OpenSSL.
        int size = 1;
        for (int record = 0; size > 0 && record < RECORDS_PER_TURN; record++) {
            size = SSL_read(relay->ssl, inward->bytes + inward->end, SSL3_RT_MAX_PLAIN_LENGTH);
            inward->end += (size_t)MAX(size, 0);
        }
        if (size <= 0 && !(awaited = awaited_event(relay, size))) return false;
    }
    if (inward->start < inward->end) {
        ssize_t size =
            write(relay->server.fd, inward->bytes + inward->start, inward->end - inward->start);
        if (size >= 0) inward->start += (size_t)size;
        else if (errno != EAGAIN) inward->start = inward->end; // Its Goodbye is still to be read.
    }
    if (inward->start == inward->end) *client_events |= awaited;
    else *server_events |= UV_WRITABLE;
    return true;
}

static bool move_outward(struct relay *relay, int *client_events, int *server_events) {
    struct direction *outward = &relay->outward;
    if (!outward->end) {
        ssize_t size = read(relay->server.fd, outward->bytes, BUFFER_SIZE);
        if (size == 0 || (size < 0 && errno != EAGAIN)) {
            SSL_shutdown(relay->ssl);
            return false;
        }
        outward->end = size < 0 ? 0 : (size_t)size;
    }
    if (!outward->end || SSL_write(relay->ssl, outward->bytes, (int)outward->end) > 0) {
        outward->end = 0;
        *server_events |= UV_READABLE;
        return true;
    }
    int awaited = awaited_event(relay, -1);
    *client_events |= awaited;
    return awaited;
}

static void move_bytes(struct relay *relay) {
    int client_events = UV_DISCONNECT, server_events = 0;
    if (!move_inward(relay, &client_events, &server_events)) {
        relay_close(relay);
    } else if (!move_outward(relay, &client_events, &server_events)) {
        linger(relay);
    } else {
        watch(&relay->client, client_events);
        watch(&relay->server, server_events);
    }
}

// The handshake

// To be freed with OPENSSL_free. NULL unless there is exactly one.
static char *common_name(const X509 *certificate) {
    const X509_NAME *subject = certificate ? X509_get_subject_name(certificate) : NULL;
    int index = subject ? X509_NAME_get_index_by_NID(subject, NID_commonName, -1) : -1;
    if (index < 0 || X509_NAME_get_index_by_NID(subject, NID_commonName, index) >= 0) return NULL;
    unsigned char *name = NULL;
    int length =
        ASN1_STRING_to_UTF8(&name, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
    if (length > 0 && strlen((char *)name) == (size_t)length) return (char *)name;
    OPENSSL_free(name);
    return NULL;
}

static bool hand_over(struct relay *relay) {
    struct endpoint *link = relay->relays->link;
    int ends[2];
    if (endpoint_backlog(link) >= MAX_BACKLOG_BYTES ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    char *name = common_name(SSL_get0_peer_certificate(relay->ssl));
    Cld__Arrival arrival = CLD__ARRIVAL__INIT;
    arrival.address = relay->address;
    arrival.certificate_name = name;
    bool sent = side_open(relay, &relay->server, ends[0]) &&
                endpoint_send(link, &arrival.base, &ends[1], 1);
    close(ends[1]);
    OPENSSL_free(name);
    return sent;
}

static void refuse(struct relay *relay, const char *reason) {
    gateway_log_refusal(relay->address, reason);
    linger(relay);
}

static void shake_hands(struct relay *relay) {
    int result = SSL_accept(relay->ssl);
    int awaited = result == 1 ? 0 : awaited_event(relay, result);
    long verdict = SSL_get_verify_result(relay->ssl);
    if (awaited) {
        watch(&relay->client, awaited);
    } else if (verdict != X509_V_OK) {
        refuse(relay, X509_verify_cert_error_string(verdict));
    } else if (result != 1) {
        refuse(relay, gateway_tls_reason());
    } else if (!hand_over(relay)) {
        refuse(relay, "the daemon cannot take more clients now");
    } else {
        relay->state = RELAY_OPEN;
        SSL_clear_mode(relay->ssl, SSL_MODE_AUTO_RETRY); // Or key updates could hold the loop.
        uv_timer_start(&relay->timer, on_check, CHECK_MS, CHECK_MS);
        move_bytes(relay);
    }
}

// A client that speaks our protocol without TLS can read a Goodbye, and not an alert.
static void refuse_plain_text(struct relay *relay) {
    Cld__Goodbye goodbye = CLD__GOODBYE__INIT;
    goodbye.status = CLD__STATUS__STATUS_DENIED;
    goodbye.message = "this port takes TLS only, not plain text";
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_GOODBYE;
    reply.goodbye = &goodbye;
    struct channel channel;
    channel_init(&channel, relay->client.fd);
    if (channel_queue(&channel, &reply.base, NULL, 0)) channel_flush(&channel);
    channel.fd = -1;
    channel_deinit(&channel);
    refuse(relay, goodbye.message);
}

static void look_at_first_bytes(struct relay *relay) {
    static const uint8_t handshake[] = {SSL3_RT_HANDSHAKE, SSL3_VERSION_MAJOR};
    uint8_t first[sizeof handshake];
    ssize_t size = recv(relay->client.fd, first, sizeof first, MSG_PEEK);
    if (size < 0 && errno == EAGAIN) return;
    if (size > 0 && memcmp(first, handshake, (size_t)size) != 0) {
        refuse_plain_text(relay);
    } else if (size > 0 && (relay->ssl = SSL_new(relay->relays->context)) &&
               SSL_set_fd(relay->ssl, relay->client.fd)) {
        relay->state = RELAY_SHAKING_HANDS;
        shake_hands(relay);
    } else {
        relay_close(relay);
    }
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    struct relay *relay = poll->data;
    // After an error libuv stops watching. The server's socket may still hold its last words.
    if (status < 0 && poll == &relay->server.poll) relay->server.events = 0;
    ERR_clear_error();
    if (poll == &relay->client.poll && (status < 0 || events & UV_DISCONNECT)) relay_close(relay);
    else if (relay->state == RELAY_NEW) look_at_first_bytes(relay);
    else if (relay->state == RELAY_SHAKING_HANDS) shake_hands(relay);
    else if (relay->state == RELAY_OPEN) move_bytes(relay);
    else discard_input(relay);
}

// Opening

static struct relay *oldest_stranger(struct relays *relays) {
    struct relay *relay;
    TAILQ_FOREACH (relay, &relays->all, link)
        if (relay->state != RELAY_OPEN) break;
    return relay;
}

void relays_close_strangers(struct relays *relays) {
    for (struct relay *relay; (relay = oldest_stranger(relays));) relay_close(relay);
}

void relay_open(struct relays *relays, int fd) {
    struct relay *relay = allocate(1, sizeof *relay);
    relay->relays = relays;
    relay->client.fd = relay->server.fd = -1;
    gateway_spell_address(relay->address, fd, true);
    tcp_tune(fd);
    uv_timer_init(relays->loop, &relay->timer);
    relay->timer.data = relay;
    relay->handles = 1;
    TAILQ_INSERT_TAIL(&relays->all, relay, link);
    relays->count++;
    if (!side_open(relay, &relay->client, fd)) {
        relay_close(relay);
        return;
    }
    watch(&relay->client, UV_READABLE);
    uv_timer_start(&relay->timer, on_timeout, HANDSHAKE_MS, 0);
    if (relays->count <= MAX_REMOTE_CONNECTIONS) return;
    // Connections that say nothing must not keep out those that would.
    struct relay *oldest = oldest_stranger(relays);
    gateway_log_refusal(oldest->address, "there are too many remote connections");
    relay_close(oldest);
}
