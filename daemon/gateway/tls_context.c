#include "daemon/gateway/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

const char *tls_last_error(void) {
    unsigned long code = ERR_peek_error();
    if (ERR_SYSTEM_ERROR(code)) return strerror(ERR_GET_REASON(code));
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "the connection was closed";
}

static bool refuse_file(const char *role, const char *path, struct error *error) {
    return error_set(error, CLD_INVALID, "cannot use the %s in %s: %s", role, path,
                     tls_last_error());
}

static bool load_files(SSL_CTX *context, const Cld__GatewaySetup *setup, struct error *error) {
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); // Or OpenSSL prompts for a passphrase.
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

SSL_CTX *tls_context_new(const Cld__GatewaySetup *setup, struct error *error) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    // With no tickets to resume from, every connection proves its certificate afresh.
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_num_tickets(context, 0))
        error_set(error, CLD_INTERNAL, "cannot set up TLS: %s", tls_last_error());
    else if (load_files(context, setup, error)) return context;
    SSL_CTX_free(context);
    return NULL;
}

bool tls_check_files(const Cld__GatewaySetup *setup, struct error *error) {
    SSL_CTX_free(tls_context_new(setup, error));
    return !error->status;
}
