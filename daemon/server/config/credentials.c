#include "daemon/server/config/credentials.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { SHORTEST_TOKEN = 16, LONGEST_TOKEN = 1024 };

// Strips the byte order mark and the white space that editors put around a token. Clients often
// read their token from a file too, so theirs is stripped as well.
static const uint8_t *strip_token(const uint8_t *bytes, size_t *size) {
    size_t mark = strlen(BYTE_ORDER_MARK);
    if (*size >= mark && memcmp(bytes, BYTE_ORDER_MARK, mark) == 0) bytes += mark, *size -= mark;
    while (*size && isspace(*bytes)) bytes++, --*size;
    while (*size && isspace(bytes[*size - 1])) --*size;
    return bytes;
}

// A name that is too long is dropped: if it were cut short, it could equal someone else's name.
void credentials_init(struct credentials *credentials, const char *certificate_name) {
    *credentials = (struct credentials){0};
    if (strlen(certificate_name) < sizeof credentials->certificate_name)
        memcpy(credentials->certificate_name, certificate_name, strlen(certificate_name) + 1);
}

void credentials_add_token(struct credentials *credentials, const uint8_t *bytes, size_t size) {
    bytes = strip_token(bytes, &size);
    credentials->has_token = size;
    credentials->token = digest_of(bytes, size);
}

static bool read_token(struct section *section, struct error *error) {
    uint8_t text[2 * LONGEST_TOKEN];
    FILE *file = fopen(section->token_file, "re");
    size_t size = file ? fread(text, 1, sizeof text, file) : 0;
    if (!file || ferror(file))
        error_set(error, CLD_INVALID, "cannot read %s: %s", section->token_file, strerror(errno));
    if (file) fclose(file);
    bool good = size < sizeof text;
    const uint8_t *token = strip_token(text, &size);
    for (size_t i = 0; i < size; i++) good = good && isgraph(token[i]);
    section->token = digest_of(token, size);
    return (good && size >= SHORTEST_TOKEN && size <= LONGEST_TOKEN) ||
           error_set(error, CLD_INVALID,
                     "%s must hold one token of %d to %d ASCII characters, with no spaces; "
                     "`openssl rand -hex 32` makes one",
                     section->token_file, SHORTEST_TOKEN, LONGEST_TOKEN);
}

static const struct section *with_token(const struct config *config, const struct digest *token) {
    for (size_t i = 0; i < config->named.count; i++)
        if (config->named.items[i].token_file && digest_equal(&config->named.items[i].token, token))
            return &config->named.items[i];
    return NULL;
}

static const struct section *with_name(const struct config *config, const char *name) {
    for (size_t i = 0; i < config->named.count; i++)
        if (config->named.items[i].certificate_name &&
            strcmp(config->named.items[i].certificate_name, name) == 0)
            return &config->named.items[i];
    return NULL;
}

static bool check_unique(const struct config *config, const struct section *section,
                         const struct section *first, const char *what, struct error *error) {
    return first == section ||
           error_set(error, CLD_INVALID, "%s, line %d: \"%s\" and \"%s\" have the same %s",
                     config->file, section->line, first->name, section->name, what);
}

bool credentials_read(struct config *config, struct error *error) {
    for (size_t i = 0; !error->status && i < config->named.count; i++) {
        struct section *section = &config->named.items[i];
        if (section->token_file && read_token(section, error))
            check_unique(config, section, with_token(config, &section->token), "token", error);
        if (section->certificate_name)
            check_unique(config, section, with_name(config, section->certificate_name),
                         "certificate_name", error);
    }
    return !error->status;
}

const struct section *credentials_find(const struct config *config,
                                       const struct credentials *credentials, struct error *error) {
    const char *name = credentials->certificate_name;
    const struct section *section =
        credentials->has_token ? with_token(config, &credentials->token) : with_name(config, name);
    if (section) return section;
    if (credentials->has_token) error_set(error, CLD_DENIED, "the token is wrong");
    else if (*name)
        error_set(error, CLD_DENIED, "no user or tenant has the certificate_name \"%s\"", name);
    else
        error_set(error, CLD_DENIED, "a remote client needs %s",
                  config->cld.client_authority
                      ? "a token (CLD_TOKEN), or a certificate with a common name (CLD_CERTIFICATE)"
                      : "a token (CLD_TOKEN); this daemon takes no certificates");
    return NULL;
}
