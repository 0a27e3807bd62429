// The gateway's own process: it accepts connections, and gives each to a relay.
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/server/io/gateway_link.h"
#include "daemon/server/io/listener.h"
#include "daemon/server/relay.h"
#include "proto/unpack.h"

struct process {
    uv_loop_t loop;
    struct relays relays;
    struct listener *listener;
    int exit_status;
};

const char *gateway_tls_reason(void) {
    unsigned long code = ERR_peek_error();
    if (ERR_SYSTEM_ERROR(code)) return strerror(ERR_GET_REASON(code));
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "the connection was closed";
}

static bool refuse_file(const char *role, const char *path, struct error *error) {
    return error_set(error, CLD_INVALID, "cannot use the %s in %s: %s", role, path,
                     gateway_tls_reason());
}

static bool load_files(SSL_CTX *context, const Cld__GatewaySetup *setup, struct error *error) {
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); // Or it would ask for a passphrase.
    if (!SSL_CTX_use_certificate_chain_file(context, setup->certificate))
        return refuse_file("certificate", setup->certificate, error);
    if (!SSL_CTX_use_PrivateKey_file(context, setup->key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(context))
        return refuse_file("key", setup->key, error);
    if (!*setup->client_authority) return true;
    // A client may have a token instead, but a certificate that it shows must be good.
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return SSL_CTX_load_verify_file(context, setup->client_authority) ||
           refuse_file("client_authority", setup->client_authority, error);
}

SSL_CTX *gateway_context_new(const Cld__GatewaySetup *setup, struct error *error) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    // With no tickets to resume from, every connection proves its certificate afresh.
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_num_tickets(context, 0))
        error_set(error, CLD_INTERNAL, "cannot set up TLS: %s", gateway_tls_reason());
    else if (load_files(context, setup, error)) return context;
    SSL_CTX_free(context);
    return NULL;
}

// The loop runs out once the last relay has closed.
static void on_ended(void *owner, const char *problem) {
    (void)problem;
    struct process *process = owner;
    listener_free(process->listener);
    endpoint_free(process->relays.link);
    process->relays.link = NULL;
    relays_close_strangers(&process->relays);
}

static void on_client(void *owner, int fd) { relay_open(owner, fd); }

static void on_setup(void *owner, struct frame *frame) {
    struct process *process = owner;
    Cld__GatewaySetup *setup = cld__gateway_setup__unpack(NULL, frame->size, frame->bytes);
    struct error error = {0};
    process->relays.context = gateway_context_new(setup, &error);
    message_free(setup);
    if (error.status) {
        log_error("%s", error.message);
        process->exit_status = EXIT_FAILURE;
        on_ended(process, NULL);
        return;
    }
    process->listener = listener_adopt(&process->loop, frame->fds[--frame->fd_count]);
    listener_start(process->listener, on_client, &process->relays);
}

int gateway_main(int link) {
    static const struct endpoint_handlers handlers = {.frame = on_setup, .ended = on_ended};
    struct process process = {.relays.loop = &process.loop};
    if (uv_loop_init(&process.loop) < 0) return EXIT_FAILURE;
    signal(SIGPIPE, SIG_IGN);
    TAILQ_INIT(&process.relays.all);
    process.relays.link = endpoint_new(&process.loop, &handlers, &process);
    endpoint_attach(process.relays.link, link);
    uv_run(&process.loop, UV_RUN_DEFAULT);
    uv_loop_close(&process.loop);
    SSL_CTX_free(process.relays.context);
    return process.exit_status;
}
