// Authenticates remote clients: by a token if the client sends one, and otherwise by the common
// name of its certificate. Tokens are kept and compared as digests, so timing does not leak them.
#pragma once

#include "daemon/base/error.h"
#include "daemon/server/config/config.h"

struct credentials {
    char certificate_name[256]; // Empty if the client showed no certificate.
    bool has_token;
    struct digest token;
};

void credentials_init(struct credentials *credentials, const char *certificate_name);
// An empty token counts as no token.
void credentials_add_token(struct credentials *credentials, const uint8_t *bytes, size_t size);

// Reads the token files of a configuration, and checks that no two sections share a credential.
bool credentials_read(struct config *config, struct error *error);
// The section of the user or tenant that has these credentials. NULL, with an error, if none has.
const struct section *credentials_find(const struct config *config,
                                       const struct credentials *credentials, struct error *error);
