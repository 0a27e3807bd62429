// libcld-tls: the client's end of a TLS connection. Like libcld, it starts no thread, raises no
// signal and asks nothing of the terminal. It leaves nothing in OpenSSL's queue of errors, which
// the program may use too.
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "proto/tcp.h"
#include "proto/tls.h"

// The timeout for each address of the host, and again for the handshake.
enum { TIMEOUT_MS = 10000 };

struct session {
    struct tls_session public;
    const char *address;
    SSL *ssl;
    BIO_METHOD *method;
};

// Failures

__attribute__((format(printf, 3, 4))) static bool fail(struct session *session, cld_status status,
                                                       const char *format, ...) {
    if (session->public.status == CLD_OK) {
        session->public.status = status;
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(session->public.message, sizeof session->public.message, format, arguments);
        va_end(arguments);
    }
    ERR_clear_error();
    return false;
}

static const char *first_reason(void) {
    unsigned long code = ERR_peek_error();
    if (ERR_SYSTEM_ERROR(code)) return strerror(ERR_GET_REASON(code));
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "the connection was closed";
}

static bool fail_on_file(struct session *session, const char *role, const char *path) {
    return fail(session, CLD_INVALID, "cannot use the %s in %s: %s", role, path, first_reason());
}

static bool is_about_our_certificate(int reason) {
    switch (reason - SSL_AD_REASON_OFFSET) {
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_DECRYPT_ERROR: return true;
    default: return false;
    }
}

// Describes a TLS failure. The daemon's refusal of our certificate comes after the handshake, with
// the first read.
static bool fail_in_tls(struct session *session) {
    long verdict = SSL_get_verify_result(session->ssl);
    bool misnamed =
        verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH;
    if (misnamed)
        return fail(session, CLD_DENIED, "the certificate of the daemon at %s is for another name",
                    session->address);
    if (verdict != X509_V_OK)
        return fail(session, CLD_DENIED,
                    "the certificate of the daemon at %s is not trusted (%s): CLD_AUTHORITY names "
                    "the file of those who may vouch for it",
                    session->address, X509_verify_cert_error_string(verdict));
    if (is_about_our_certificate(ERR_GET_REASON(ERR_peek_error())))
        return fail(session, CLD_DENIED, "the daemon at %s refused this client's certificate: %s",
                    session->address, first_reason());
    return fail(session, CLD_DISCONNECTED, "TLS with the daemon at %s failed: %s", session->address,
                first_reason());
}

// The socket. OpenSSL's own way of writing to one would raise SIGPIPE.

static int read_socket(BIO *bio, char *bytes, int size) {
    const struct tls_session *session = BIO_get_data(bio);
    ssize_t done = recv(session->fd, bytes, (size_t)size, 0);
    BIO_clear_retry_flags(bio);
    if (done < 0 && (errno == EAGAIN || errno == EINTR)) BIO_set_retry_read(bio);
    return (int)done;
}

static int write_socket(BIO *bio, const char *bytes, int size) {
    const struct tls_session *session = BIO_get_data(bio);
    ssize_t done = send(session->fd, bytes, (size_t)size, MSG_NOSIGNAL);
    BIO_clear_retry_flags(bio);
    if (done < 0 && (errno == EAGAIN || errno == EINTR)) BIO_set_retry_write(bio);
    return (int)done;
}

static long control_socket(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool attach_socket(struct session *session) {
    BIO_METHOD *method = session->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "cld");
    bool made = method && BIO_meth_set_read(method, read_socket) &&
                BIO_meth_set_write(method, write_socket) &&
                BIO_meth_set_ctrl(method, control_socket);
    BIO *bio = made ? BIO_new(method) : NULL;
    if (!bio) return fail(session, CLD_NO_MEMORY, "out of memory");
    BIO_set_data(bio, &session->public);
    SSL_set_bio(session->ssl, bio, bio);
    return true;
}

static int64_t now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static bool await_socket(int fd, short events, int64_t deadline_ms) {
    for (int64_t left; (left = deadline_ms - now_ms()) > 0;)
        if (poll(&(struct pollfd){fd, events}, 1, (int)left) > 0) return true;
    return false;
}

// A connected socket, or -1 with the reason in `cause`.
static int connect_to(const struct addrinfo *place, int *cause) {
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, place->ai_addr, place->ai_addrlen) < 0 && errno != EINPROGRESS))
        *cause = errno;
    else if (!await_socket(fd, POLLOUT, now_ms() + TIMEOUT_MS)) *cause = ETIMEDOUT;
    else getsockopt(fd, SOL_SOCKET, SO_ERROR, cause, &(socklen_t){sizeof *cause});
    if (!*cause) return fd;
    if (fd >= 0) close(fd);
    return -1;
}

static bool open_socket(struct session *session, const struct address *address) {
    struct addrinfo *places, hints = {.ai_socktype = SOCK_STREAM};
    int cause = getaddrinfo(address->host, address->port, &hints, &places);
    if (cause)
        return fail(session, CLD_DISCONNECTED, "cannot find the host of %s: %s", session->address,
                    gai_strerror(cause));
    for (struct addrinfo *place = places; place && session->public.fd < 0; place = place->ai_next)
        session->public.fd = connect_to(place, &cause);
    freeaddrinfo(places);
    if (session->public.fd < 0)
        return fail(session, CLD_DISCONNECTED, "cannot connect to the daemon at %s: %s",
                    session->address, strerror(cause));
    tcp_tune(session->public.fd);
    return true;
}

// The handshake

static bool load_files(struct session *session, SSL_CTX *context, const struct tls_files *files) {
    if (!*files->authority) SSL_CTX_set_default_verify_paths(context);
    else if (!SSL_CTX_load_verify_file(context, files->authority))
        return fail_on_file(session, "authority", files->authority);
    if (!*files->certificate) return true;
    const char *key = *files->key ? files->key : files->certificate;
    // Without a passphrase of "", OpenSSL would ask for one on the terminal.
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (!SSL_CTX_use_certificate_chain_file(context, files->certificate))
        return fail_on_file(session, "certificate", files->certificate);
    return (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) &&
            SSL_CTX_check_private_key(context)) ||
           fail_on_file(session, "key", key);
}

static bool prepare(struct session *session, const struct tls_files *files, const char *host) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (context && load_files(session, context, files)) session->ssl = SSL_new(context);
    SSL_CTX_free(context);
    SSL *ssl = session->ssl;
    if (!ssl || !SSL_set_min_proto_version(ssl, TLS1_3_VERSION))
        return fail(session, CLD_INTERNAL, "cannot set up TLS: %s", first_reason());
    SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    bool named = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) ||
                 (SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host));
    return named ? attach_socket(session)
                 : fail(session, CLD_INVALID, "\"%s\" is no name of a host", host);
}

static bool shake_hands(struct session *session) {
    int64_t deadline_ms = now_ms() + TIMEOUT_MS;
    ERR_clear_error();
    for (int result; (result = SSL_connect(session->ssl)) != 1;) {
        int need = SSL_get_error(session->ssl, result);
        if (need != SSL_ERROR_WANT_READ && need != SSL_ERROR_WANT_WRITE)
            return fail_in_tls(session);
        if (!await_socket(session->public.fd, need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT,
                          deadline_ms))
            return fail(session, CLD_DISCONNECTED, "the daemon at %s does not answer",
                        session->address);
    }
    return true;
}

// The session

// Sets errno after a read or write that moved nothing, and returns -1.
static ssize_t fail_transfer(struct session *session) {
    int need = SSL_get_error(session->ssl, 0);
    if (need == SSL_ERROR_SSL) fail_in_tls(session);
    ERR_clear_error();
    errno = need == SSL_ERROR_WANT_READ || need == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
    return -1;
}

static ssize_t session_receive(struct transport *transport, void *bytes, size_t size) {
    struct session *session = (struct session *)transport;
    ERR_clear_error();
    return SSL_read_ex(session->ssl, bytes, size, &size) ? (ssize_t)size : fail_transfer(session);
}

static ssize_t session_send(struct transport *transport, const void *bytes, size_t size) {
    struct session *session = (struct session *)transport;
    ERR_clear_error();
    return SSL_write_ex(session->ssl, bytes, size, &size) ? (ssize_t)size : fail_transfer(session);
}

static struct tls_session *session_connect(const char *text, const struct tls_files *files) {
    struct session *session = malloc(sizeof *session);
    if (!session) return NULL;
    *session = (struct session){{{session_receive, session_send}, .fd = -1}, text};
    struct address address;
    ERR_clear_error();
    if (!address_parse(&address, text))
        fail(session, CLD_INVALID, "\"%s\" is not of the form " TLS_SCHEME "HOST:PORT", text);
    else if (prepare(session, files, address.host) && open_socket(session, &address) &&
             !shake_hands(session))
        close(session->public.fd);
    return &session->public;
}

static void session_free(struct tls_session *public) {
    struct session *session = (struct session *)public;
    SSL_free(session->ssl);
    BIO_meth_free(session->method);
    free(session);
}

static bool digest_bytes(const void *bytes, size_t size, uint8_t *digest) {
    return EVP_Digest(bytes, size, digest, NULL, EVP_sha256(), NULL);
}

CLD_API const struct tls_library cld_tls_library = {CLD_RELEASE, session_connect, session_free,
                                                    digest_bytes};
