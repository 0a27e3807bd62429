// The gateway's TLS settings: its certificate and key, and the authority of clients' certificates.
#pragma once

#include <openssl/types.h>

#include "daemon/base/error.h"
#include "worker.pb-c.h"

// NULL, with an error, if one of the files cannot be used.
SSL_CTX *tls_context_new(const Cld__GatewaySetup *setup, struct error *error);
// Whether a gateway could start with these files.
bool tls_check_files(const Cld__GatewaySetup *setup, struct error *error);
// Why the latest call of OpenSSL failed.
const char *tls_last_error(void);
