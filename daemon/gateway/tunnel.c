#include "daemon/gateway/tunnel.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/gateway/tls_context.h"
#include "daemon/server/config/limits.h"
#include "daemon/server/io/remote_address.h"
#include "proto/tcp.h"

enum {
    RECORDS_PER_TURN = 4,
    BUFFER_SIZE = RECORDS_PER_TURN * SSL3_RT_MAX_PLAIN_LENGTH,
    LINGER_MS = 1000,
    CHECK_MS = 5000,
};

enum tunnel_state {
    TUNNEL_NEW, // Nothing has come yet.
    TUNNEL_HANDSHAKE,
    TUNNEL_OPEN,
    // Input is discarded. Closing with bytes unread would reset the connection, and the client
    // would lose the last bytes sent to it.
    TUNNEL_LINGERING,
    TUNNEL_CLOSED,
};

struct tunnel_end {
    int fd, events;
    uv_poll_t poll;
};

struct tunnel_buffer {
    size_t start, end;
    uint8_t bytes[BUFFER_SIZE];
};

struct tunnel {
    struct tunnels *tunnels;
    TAILQ_ENTRY(tunnel) link;
    enum tunnel_state state;
    char address[ADDRESS_TEXT_SIZE];
    SSL *ssl;
    struct tunnel_end client, server;
    uv_timer_t timer;
    bool abandoned;   // The server had closed its end at the latest check.
    unsigned handles; // The libuv handles that are still open.
    struct tunnel_buffer inward, outward;
};

static void on_poll(uv_poll_t *poll, int status, int events);

static void watch(struct tunnel_end *end, int events) {
    if (events == end->events) return;
    end->events = events;
    if (events) uv_poll_start(&end->poll, events, on_poll);
    else uv_poll_stop(&end->poll);
}

static bool open_end(struct tunnel *tunnel, struct tunnel_end *end, int fd) {
    if (uv_poll_init(tunnel->tunnels->loop, &end->poll, fd) < 0) {
        close(fd);
        return false;
    }
    end->fd = fd;
    end->poll.data = tunnel;
    tunnel->handles++;
    return true;
}

// The poll event that an OpenSSL call waits for after it moved nothing. 0 if the call failed.
static int awaited_event(const struct tunnel *tunnel, int result) {
    switch (SSL_get_error(tunnel->ssl, result)) {
    case SSL_ERROR_WANT_READ: return UV_READABLE;
    case SSL_ERROR_WANT_WRITE: return UV_WRITABLE;
    default: return 0;
    }
}

// Closing

static void on_closed(uv_handle_t *handle) {
    struct tunnel *tunnel = handle->data;
    if (--tunnel->handles == 0) free(tunnel);
}

static void close_end(struct tunnel_end *end) {
    if (end->fd < 0) return;
    uv_close((uv_handle_t *)&end->poll, on_closed);
    close(end->fd);
    end->fd = -1;
}

static void tunnel_close(struct tunnel *tunnel) {
    tunnel->state = TUNNEL_CLOSED;
    TAILQ_REMOVE(&tunnel->tunnels->all, tunnel, link);
    tunnel->tunnels->count--;
    SSL_free(tunnel->ssl);
    close_end(&tunnel->client);
    close_end(&tunnel->server);
    uv_close((uv_handle_t *)&tunnel->timer, on_closed);
}

static void on_timeout(uv_timer_t *timer) { tunnel_close(timer->data); }

// Notices what no poll event reports: a client that has vanished, or a client that the server has
// dismissed and that does not read its last replies.
static void on_check(uv_timer_t *timer) {
    struct tunnel *tunnel = timer->data;
    if (tcp_peer_has_vanished(tunnel->client.fd) || tunnel->abandoned) tunnel_close(tunnel);
    else tunnel->abandoned = poll(&(struct pollfd){tunnel->server.fd, POLLRDHUP}, 1, 0) > 0;
}

static void linger(struct tunnel *tunnel) {
    tunnel->state = TUNNEL_LINGERING;
    close_end(&tunnel->server);
    shutdown(tunnel->client.fd, SHUT_WR);
    watch(&tunnel->client, UV_READABLE);
    uv_timer_start(&tunnel->timer, on_timeout, LINGER_MS, 0);
}

static void discard_input(struct tunnel *tunnel) {
    ssize_t size = read(tunnel->client.fd, tunnel->inward.bytes, BUFFER_SIZE);
    if (size == 0 || (size < 0 && errno != EAGAIN)) tunnel_close(tunnel);
}

// Passing bytes. Each call moves a buffer at most, so that all tunnels get their turn.

// move_inward and move_outward add to the events that each end waits for. They return false when
// the connection is over.
static bool move_inward(struct tunnel *tunnel, int *client_events, int *server_events) {
    struct tunnel_buffer *inward = &tunnel->inward;
    int awaited = UV_READABLE;
    if (inward->start == inward->end) {
        inward->start = inward->end = 0;
        // Each read has room for a whole record, since no poll event would report a remainder that
        // stayed inside OpenSSL.
        int size = 1;
        for (int record = 0; size > 0 && record < RECORDS_PER_TURN; record++) {
            size = SSL_read(tunnel->ssl, inward->bytes + inward->end, SSL3_RT_MAX_PLAIN_LENGTH);
            inward->end += (size_t)MAX(size, 0);
        }
        if (size <= 0 && !(awaited = awaited_event(tunnel, size))) return false;
    }
    if (inward->start < inward->end) {
        ssize_t size =
            write(tunnel->server.fd, inward->bytes + inward->start, inward->end - inward->start);
        if (size >= 0) inward->start += (size_t)size;
        // If the server has closed, the bytes are dropped, and its Goodbye is still passed on.
        else if (errno != EAGAIN) inward->start = inward->end;
    }
    if (inward->start == inward->end) *client_events |= awaited;
    else *server_events |= UV_WRITABLE;
    return true;
}

static bool move_outward(struct tunnel *tunnel, int *client_events, int *server_events) {
    struct tunnel_buffer *outward = &tunnel->outward;
    if (!outward->end) {
        ssize_t size = read(tunnel->server.fd, outward->bytes, BUFFER_SIZE);
        if (size == 0 || (size < 0 && errno != EAGAIN)) {
            SSL_shutdown(tunnel->ssl);
            return false;
        }
        outward->end = size < 0 ? 0 : (size_t)size;
    }
    if (!outward->end || SSL_write(tunnel->ssl, outward->bytes, (int)outward->end) > 0) {
        outward->end = 0;
        *server_events |= UV_READABLE;
        return true;
    }
    int awaited = awaited_event(tunnel, -1);
    *client_events |= awaited;
    return awaited;
}

static void move_bytes(struct tunnel *tunnel) {
    int client_events = UV_DISCONNECT, server_events = 0;
    if (!move_inward(tunnel, &client_events, &server_events)) {
        tunnel_close(tunnel);
    } else if (!move_outward(tunnel, &client_events, &server_events)) {
        linger(tunnel);
    } else {
        watch(&tunnel->client, client_events);
        watch(&tunnel->server, server_events);
    }
}

// The handshake

// NULL unless the certificate has exactly one common name. Free the result with OPENSSL_free.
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

static bool hand_over(struct tunnel *tunnel) {
    struct endpoint *link = tunnel->tunnels->link;
    int ends[2];
    if (endpoint_backlog(link) >= MAX_BACKLOG_BYTES ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    char *name = common_name(SSL_get0_peer_certificate(tunnel->ssl));
    Cld__Arrival arrival = CLD__ARRIVAL__INIT;
    arrival.address = tunnel->address;
    arrival.certificate_name = name;
    bool sent = open_end(tunnel, &tunnel->server, ends[0]) &&
                endpoint_send(link, &arrival.base, &ends[1], 1);
    close(ends[1]);
    OPENSSL_free(name);
    return sent;
}

static void refuse(struct tunnel *tunnel, const char *reason) {
    log_refusal(tunnel->address, reason);
    linger(tunnel);
}

static void continue_handshake(struct tunnel *tunnel) {
    int result = SSL_accept(tunnel->ssl);
    int awaited = result == 1 ? 0 : awaited_event(tunnel, result);
    long verdict = SSL_get_verify_result(tunnel->ssl);
    if (awaited) {
        watch(&tunnel->client, awaited);
    } else if (verdict != X509_V_OK) {
        refuse(tunnel, X509_verify_cert_error_string(verdict));
    } else if (result != 1) {
        refuse(tunnel, tls_last_error());
    } else if (!hand_over(tunnel)) {
        refuse(tunnel, "the daemon cannot take more clients now");
    } else {
        tunnel->state = TUNNEL_OPEN;
        SSL_clear_mode(tunnel->ssl, SSL_MODE_AUTO_RETRY); // Or key updates could stall the loop.
        uv_timer_start(&tunnel->timer, on_check, CHECK_MS, CHECK_MS);
        move_bytes(tunnel);
    }
}

// A client that speaks cld's protocol without TLS can read a Goodbye, but not a TLS alert.
static void refuse_plain_text(struct tunnel *tunnel) {
    Cld__Goodbye goodbye = CLD__GOODBYE__INIT;
    goodbye.status = CLD__STATUS__STATUS_DENIED;
    goodbye.message = "this port takes TLS only, not plain text";
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_GOODBYE;
    reply.goodbye = &goodbye;
    struct channel channel;
    channel_init(&channel, tunnel->client.fd);
    if (channel_queue(&channel, &reply.base, NULL, 0)) channel_flush(&channel);
    channel.fd = -1;
    channel_deinit(&channel);
    refuse(tunnel, goodbye.message);
}

static void look_at_first_bytes(struct tunnel *tunnel) {
    static const uint8_t handshake[] = {SSL3_RT_HANDSHAKE, SSL3_VERSION_MAJOR};
    uint8_t first[sizeof handshake];
    ssize_t size = recv(tunnel->client.fd, first, sizeof first, MSG_PEEK);
    if (size < 0 && errno == EAGAIN) return;
    if (size > 0 && memcmp(first, handshake, (size_t)size) != 0) {
        refuse_plain_text(tunnel);
    } else if (size > 0 && (tunnel->ssl = SSL_new(tunnel->tunnels->context)) &&
               SSL_set_fd(tunnel->ssl, tunnel->client.fd)) {
        tunnel->state = TUNNEL_HANDSHAKE;
        continue_handshake(tunnel);
    } else {
        tunnel_close(tunnel);
    }
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    struct tunnel *tunnel = poll->data;
    // After an error libuv stops watching. The server's socket may still hold replies.
    if (status < 0 && poll == &tunnel->server.poll) tunnel->server.events = 0;
    ERR_clear_error();
    if (poll == &tunnel->client.poll && (status < 0 || events & UV_DISCONNECT))
        tunnel_close(tunnel);
    else if (tunnel->state == TUNNEL_NEW) look_at_first_bytes(tunnel);
    else if (tunnel->state == TUNNEL_HANDSHAKE) continue_handshake(tunnel);
    else if (tunnel->state == TUNNEL_OPEN) move_bytes(tunnel);
    else discard_input(tunnel);
}

// Opening

static struct tunnel *oldest_unopened(struct tunnels *tunnels) {
    struct tunnel *tunnel;
    TAILQ_FOREACH (tunnel, &tunnels->all, link)
        if (tunnel->state != TUNNEL_OPEN) break;
    return tunnel;
}

void tunnels_close_unopened(struct tunnels *tunnels) {
    for (struct tunnel *tunnel; (tunnel = oldest_unopened(tunnels));) tunnel_close(tunnel);
}

void tunnel_open(struct tunnels *tunnels, int fd) {
    struct tunnel *tunnel = allocate(1, sizeof *tunnel);
    tunnel->tunnels = tunnels;
    tunnel->client.fd = tunnel->server.fd = -1;
    format_socket_address(tunnel->address, fd, true);
    tcp_tune(fd);
    uv_timer_init(tunnels->loop, &tunnel->timer);
    tunnel->timer.data = tunnel;
    tunnel->handles = 1;
    TAILQ_INSERT_TAIL(&tunnels->all, tunnel, link);
    tunnels->count++;
    if (!open_end(tunnel, &tunnel->client, fd)) {
        tunnel_close(tunnel);
        return;
    }
    watch(&tunnel->client, UV_READABLE);
    uv_timer_start(&tunnel->timer, on_timeout, HANDSHAKE_MS, 0);
    if (tunnels->count <= MAX_REMOTE_CONNECTIONS) return;
    // Connections that never finish their handshake must not keep real clients out.
    struct tunnel *oldest = oldest_unopened(tunnels);
    log_refusal(oldest->address, "there are too many remote connections");
    tunnel_close(oldest);
}
