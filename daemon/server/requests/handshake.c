#include "daemon/server/requests/handshake.h"

#include <string.h>

#include "daemon/server/requests/own_kernels.h"

// The account that a remote client's credentials lead to, or NULL.
static struct account *remote_account(const struct connection *connection, struct error *error) {
    struct accounts *accounts = &connection->clients->accounts;
    const struct config *config = connection->clients->config;
    const struct section *section =
        credentials_find(config, &connection->remote->credentials, error);
    if (!section) return NULL;
    if (section->kind == SECTION_USER) return accounts_for_user(accounts, config, section->uid);
    struct account *tenant = accounts_for_tenant(accounts, section->name);
    if (!tenant)
        error_set(error, CLD_DENIED, "the tenant \"%s\" is new, and the daemon must restart first",
                  section->name);
    return tenant;
}

static bool authenticate(struct connection *connection, const Cld__Hello *hello,
                         struct error *error) {
    credentials_add_token(&connection->remote->credentials, hello->credentials.data,
                          hello->credentials.len);
    struct account *account = remote_account(connection, error);
    if (account && !*account->tenant) connection->peer.uid = account->uid;
    if (account) connection_set_account(connection, account, error);
    if (error->status) log_refusal(connection->remote->address, error->message);
    return !error->status;
}

static bool asks_for(const Cld__Hello *hello, const char *capability) {
    for (size_t i = 0; i < hello->n_capabilities; i++)
        if (strcmp(hello->capabilities[i], capability) == 0) return true;
    return false;
}

static bool accept_hello(struct connection *connection, const Cld__Hello *hello,
                         struct error *error) {
    if (hello->version == 0)
        return error_set(error, CLD_UNSUPPORTED, "this daemon speaks protocol 1, not 0");
    if (hello->weight > MAX_WEIGHT)
        return error_set(error, CLD_INVALID, "a weight is at most %d", MAX_WEIGHT);
    if (connection->remote && !authenticate(connection, hello, error)) return false;
    return !asks_for(hello, OWN_KERNELS) || own_kernels_grant(connection, error);
}

static void send_welcome(struct connection *connection, uint32_t version) {
    struct client_set *clients = connection->clients;
    Cld__Device *devices[MAX_DEVICES];
    for (uint32_t i = 0; i < clients->workers->device_count; i++)
        devices[i] = worker_pool_device(clients->workers, i);

    Cld__Welcome welcome = CLD__WELCOME__INIT;
    welcome.version = version;
    char *capabilities[3];
    welcome.capabilities = capabilities;
    if (connection->private_workers) capabilities[welcome.n_capabilities++] = OWN_KERNELS;
    if (connection->takes_progress) capabilities[welcome.n_capabilities++] = PROGRESS;
    if (connection->takes_weight_files) capabilities[welcome.n_capabilities++] = WEIGHT_FILES;
    welcome.instance = (ProtobufCBinaryData){sizeof clients->instance, clients->instance};
    welcome.release = CLD_RELEASE;
    welcome.n_devices = clients->workers->device_count;
    welcome.devices = devices;
    connection_reply(connection, REPLY(connection->request_id, WELCOME, .welcome = &welcome), NULL,
                     0);
}

void serve_hello(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct error error = {0};
    if (!accept_hello(connection, request->hello, &error)) {
        connection_refuse(connection, error.status, "%s", error.message);
        return;
    }
    connection->takes_progress = asks_for(request->hello, PROGRESS);
    connection->takes_weight_files = !connection->remote && asks_for(request->hello, WEIGHT_FILES);
    connection_welcome(connection, request->hello);
    send_welcome(connection, MIN(request->hello->version, PROTOCOL_VERSION));
}

// Goes through the list backwards, since a connection that closes leaves the list.
void recheck_handshakes(struct client_set *clients) {
    for (size_t i = clients->connection_count; i--;) {
        struct connection *connection = clients->connections[i];
        struct error error = {0};
        if (connection->remote && connection->welcomed &&
            remote_account(connection, &(struct error){0}) != connection->identity.account)
            connection_refuse(connection, CLD_DENIED, "the client's credentials were withdrawn");
        else if (connection->private_workers && !own_kernels_are_allowed(connection, &error))
            connection_refuse(connection, error.status, "%s", error.message);
    }
}
