// Making and freeing clients, and what a fork does to them.
#include "client/lib/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/lib/arguments.h"

static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, cld_client) clients;

// Every lock is held across a fork, so that the child finds no client half changed.
static void before_fork(void) {
    pthread_mutex_lock(&clients_lock);
    cld_client *client;
    LIST_FOREACH (client, &clients, link) client_lock(client);
}

static void after_fork(void) {
    cld_client *client;
    LIST_FOREACH (client, &clients, link) {
        client->pool.forks++;
        client_unlock(client);
    }
    pthread_mutex_unlock(&clients_lock);
}

// The child drops its connections at once: its copy of a socket would hide the parent's exit from
// the daemon.
static void after_fork_in_child(void) {
    cld_client *client;
    LIST_FOREACH (client, &clients, link) {
        waiters_deinit(&client->waiters);
        if (client->connection.state != CONNECTION_DOWN)
            connection_drop(client, CLD_DISCONNECTED,
                            "the connection stayed with the parent process");
    }
    after_fork();
}

static bool watching_forks;

static void watch_forks(void) {
    watching_forks = pthread_atfork(before_fork, after_fork, after_fork_in_child) == 0;
}

// The option if it is set, else the environment's variable, else "".
static const char *keep_setting(cld_client *client, const char *option, const char *variable) {
    const char *value = option && *option ? option : secure_getenv(variable);
    if (!value) value = "";
    return ARENA_COPY(&client->arena, value, strlen(value) + 1);
}

static cld_client *client_new(const cld_connect_options *options) {
    cld_client *client = malloc(sizeof *client);
    if (!client) return NULL;
    *client = (cld_client){.lock = PTHREAD_MUTEX_INITIALIZER,
                           .references = 1,
                           .arena.error = &client->arena_error,
                           .devices.required = options->require_device,
                           .devices.warning = ""};
    channel_init(&client->connection.channel, -1);
    waiters_init(&client->waiters);
    TAILQ_INIT(&client->pool.idle);
    TAILQ_INIT(&client->jobs.ended);
    TAILQ_INIT(&client->questions);
    client->connection.label =
        arena_text(&client->arena, options->label ? options->label : program_invocation_short_name);
    client->connection.weight = (uint32_t)MIN(options->weight, UINT32_MAX);
    client->connection.own_kernels = options->own_kernels;
    client->connection.socket = keep_setting(client, options->socket, "CLD_SOCKET");
    client->connection.token = keep_setting(client, options->token, "CLD_TOKEN");
    client->connection.files = (struct tls_files){
        .certificate = keep_setting(client, options->certificate, "CLD_CERTIFICATE"),
        .key = keep_setting(client, options->key, "CLD_KEY"),
        .authority = keep_setting(client, options->authority, "CLD_AUTHORITY")};
    client->connection.runtime_folder = keep_setting(client, NULL, "XDG_RUNTIME_DIR");
    const char *progress = secure_getenv("CLD_PROGRESS");
    client->connection.progress.is_wanted = !progress || strcmp(progress, "0") != 0;
    client->devices.selector = keep_setting(client, options->device, "CLD_DEVICE");

    pthread_mutex_lock(&clients_lock);
    LIST_INSERT_HEAD(&clients, client, link);
    pthread_mutex_unlock(&clients_lock);
    if (client->arena_error.status == CLD_OK) return client;
    client_unref(client);
    return NULL;
}

cld_client *cld_connect(const cld_connect_options *options) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    cld_connect_options known;
    bool understood = options_read(&known, sizeof known, options);
    cld_client *client = watching_forks ? client_new(&known) : NULL;
    if (!client) return NULL;
    client_lock(client);
    client->connection.has_unknown_option = !understood;
    connection_open(client, NULL);
    client_unlock(client);
    return client;
}

cld_client *client_ref(cld_client *client) {
    client->references++;
    return client;
}

void client_unref(cld_client *client) {
    if (!client || --client->references) return;
    pthread_mutex_lock(&clients_lock);
    LIST_REMOVE(client, link);
    connection_drop(client, CLD_DISCONNECTED, "the client was freed");
    connection_free_session(&client->connection);
    waiters_deinit(&client->waiters);
    pthread_mutex_unlock(&clients_lock);

    arena_deinit(&client->arena);
    error_deinit(&client->arena_error);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

void cld_client_free(cld_client *client) { client_unref(client); }

const char *client_keep_text(cld_client *client, const char *text) {
    for (size_t i = 0; i < client->text_count; i++)
        if (strcmp(client->texts[i], text) == 0) return client->texts[i];
    char *copy = ARENA_COPY(&client->arena, text, strlen(text) + 1);
    if (copy) arena_append(&client->arena, &client->texts, &client->text_count, copy);
    return copy;
}

cld_status cld_client_status(cld_client *client) {
    if (!client) return CLD_NO_MEMORY;
    client_lock(client);
    cld_status status = client->connection.attempt_failed ? client->connection.status : CLD_OK;
    client_unlock(client);
    return status;
}

const char *cld_client_error(cld_client *client) {
    if (!client) return OUT_OF_MEMORY;
    client_lock(client);
    const char *message = client->connection.attempt_failed ? client->connection.reason : "";
    client_unlock(client);
    return message;
}

const char *cld_client_warning(cld_client *client) {
    if (!client) return "";
    client_lock(client);
    const char *warning = client->devices.warning;
    client_unlock(client);
    return warning;
}
