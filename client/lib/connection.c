#include "client/lib/connection.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/common/options.h"
#include "client/lib/client.h"
#include "client/lib/program.h"
#include "proto/tcp.h"
#include "proto/unpack.h"

#define SYSTEM_SOCKET "/run/cld/cld.sock"
#define USER_SOCKET "%s/cld/cld.sock"
#define ADVICE "start it with `cld`, or set CLD_SOCKET to the socket of one that is running"

// A daemon answers only once it has found its devices, and a driver can be slow to start.
enum { ACCEPT_TIMEOUT_S = 5, WELCOME_TIMEOUT_MS = 60000 };

// Losing the connection

void connection_drop(cld_client *client, cld_status status, const char *reason) {
    struct connection *connection = &client->connection;
    const char *kept = client_keep_text(client, reason);
    connection->status = status;
    connection->reason = kept ? kept : cld_status_name(status);
    connection->attempt_failed = connection->state != CONNECTION_READY;
    connection->state = CONNECTION_DOWN;
    progress_erase(&connection->progress);
    waiters_forget_socket(&client->waiters, connection->channel.fd);
    channel_deinit(&connection->channel);
    client->download = (struct download){0};

    // Handles are cleared first, so that the pool does not keep an abandoned job's buffer for
    // reuse.
    struct handles handles = client->handles;
    client->handles = (struct handles){0};
    for (size_t i = 0; i < handles.count; i++) {
        if (!handles.objects[i]) continue;
        handles.objects[i]->handle = 0;
        if (handles.objects[i]->kind != REMOTE_JOB) handles.objects[i] = NULL;
    }
    for (size_t i = 0; i < handles.count; i++)
        if (handles.objects[i]) job_abandon((cld_job *)handles.objects[i]);
    handles_deinit(&handles);
    pool_empty(client);
    questions_abandon(client);
    wake_waiters(client);
}

void connection_free_session(struct connection *connection) {
    if (connection->session) connection->tls->free(connection->session);
    connection->session = NULL;
}

static void drop_for(cld_client *client, struct error *error) {
    connection_drop(client, error->status, error_message(error));
    error_deinit(error);
}

// Drops the connection with the message "the daemon at PATH `problem`: `detail`".
static void drop_because_daemon(cld_client *client, cld_status status, const char *problem,
                                const char *detail) {
    struct error error = {0};
    error_set(&error, status, "the daemon at %s %s%s%s", client->connection.path, problem,
              detail ? ": " : "", detail ? detail : "");
    drop_for(client, &error);
}

bool connection_lost(const cld_client *client, struct error *error) {
    return error_set(error, CLD_DISCONNECTED, "%s", client->connection.reason);
}

// Receiving

static void take_welcome(cld_client *client, const Cld__Welcome *welcome) {
    struct error error = {0};
    if (welcome->version != PROTOCOL_VERSION) {
        drop_because_daemon(client, CLD_UNSUPPORTED, "speaks another version of the protocol",
                            NULL);
    } else if (!devices_update(client, welcome, &error)) {
        drop_for(client, &error);
    } else {
        client->connection.state = CONNECTION_READY;
        client->connection.attempt_failed = false;
    }
}

// Gives a reply to whatever awaits it: a program or job by its handle, and a question by its
// request's id. A receiver that keeps the reply's body sets that member of `reply` to NULL. False
// if nothing awaits the reply.
static bool dispatch(cld_client *client, Cld__Reply *reply, const struct frame *frame) {
    if (reply->body_case != CLD__REPLY__BODY_PROGRESS) progress_erase(&client->connection.progress);
    switch (reply->body_case) {
    case CLD__REPLY__BODY_PROGRESS:
        progress_show(&client->connection.progress, reply->progress);
        return true;
    case CLD__REPLY__BODY_WELCOME:
        if (client->connection.state != CONNECTION_HANDSHAKE) return false;
        client->connection.daemon_refuses_unknown = reply->request_id != 0;
        take_welcome(client, reply->welcome);
        return true;
    case CLD__REPLY__BODY_GOODBYE:
        drop_because_daemon(
            client, reply->goodbye->status ? (cld_status)reply->goodbye->status : CLD_DISCONNECTED,
            "closed the connection", reply->goodbye->message);
        return true;
    case CLD__REPLY__BODY_LOADED: return program_take_answer(client, &reply->loaded);
    case CLD__REPLY__BODY_COMPLETION:
        return job_take_completion(client, &reply->completion,
                                   frame->fd_count ? frame->fds[0] : -1);
    case CLD__REPLY__BODY_WEIGHT_FILE:
        if (frame->fd_count) program_take_weight_file(client, reply->weight_file, frame->fds[0]);
        return true;
    case CLD__REPLY__BODY_CHUNK: return download_take_chunk(client, reply->chunk);
    case CLD__REPLY__BODY_REPORT:
        if (question_take_answer(client, reply->request_id, &reply->report->base))
            reply->report = NULL;
        return !reply->report;
    case CLD__REPLY__BODY_OUTCOME:
        if (question_take_answer(client, reply->request_id, &reply->outcome->base))
            reply->outcome = NULL;
        return !reply->outcome;
    default: return true; // A kind of reply that only a newer daemon has is skipped.
    }
}

static void take_frame(cld_client *client, struct frame *frame) {
    Cld__Reply *reply = message_unpack(&cld__reply__descriptor, frame->bytes, frame->size);
    if (!reply)
        drop_because_daemon(client, CLD_DISCONNECTED, "sent a reply that cannot be read", NULL);
    else if (!dispatch(client, reply, frame))
        drop_because_daemon(client, CLD_DISCONNECTED, "sent a reply that was not asked for", NULL);
    message_free(reply);
    frame_close_fds(frame);
}

// Handles all that has arrived. Returns how the reading ended.
static enum channel_result receive(cld_client *client) {
    struct connection *connection = &client->connection;
    while (connection->state != CONNECTION_DOWN) {
        struct frame frame;
        enum channel_result result = channel_next(&connection->channel, &frame);
        if (result == CHANNEL_OK) take_frame(client, &frame);
        else if (result == CHANNEL_AGAIN) result = channel_fill(&connection->channel);
        if (result != CHANNEL_OK) return result;
    }
    return CHANNEL_CLOSED;
}

void connection_exchange(cld_client *client) {
    struct connection *connection = &client->connection;
    if (connection->state == CONNECTION_DOWN) return;
    // Even when sending fails, the daemon's Goodbye may still be there to read.
    enum channel_result sent = channel_flush(&connection->channel), received = receive(client);
    if (connection->state == CONNECTION_DOWN) return;
    if (received == CHANNEL_BROKEN)
        drop_because_daemon(client, CLD_DISCONNECTED, "cannot be understood",
                            connection->channel.problem);
    else if (connection_is_remote(connection) && connection->session->status)
        connection_drop(client, connection->session->status, connection->session->message);
    else if (sent == CHANNEL_CLOSED || received == CHANNEL_CLOSED)
        drop_because_daemon(client, CLD_DISCONNECTED, "has gone away", NULL);
    else wake_waiters(client);
}

// Sending

// A daemon whose Welcome names no request has only the first release's fields, and would ignore a
// later one. Returns what such a field of this request is for, or NULL.
static const char *find_later_field(const Cld__Request *request) {
    const char *owner = "the owner of a name";
    switch (request->body_case) {
    case CLD__REQUEST__BODY_LOAD: return request->load->owner ? owner : NULL;
    case CLD__REQUEST__BODY_OPEN_TENSOR: return request->open_tensor->owner ? owner : NULL;
    case CLD__REQUEST__BODY_UNPUBLISH: return request->unpublish->owner ? owner : NULL;
    case CLD__REQUEST__BODY_SUBMIT:
        return request->submit->work_case == CLD__SUBMIT__WORK_PREPARE &&
                       *request->submit->prepare->after_pass
                   ? "a compiler pass"
                   : NULL;
    default: return NULL;
    }
}

bool connection_queue(cld_client *client, Cld__Request *request, int fd, struct error *error) {
    struct connection *connection = &client->connection;
    if (connection->state == CONNECTION_DOWN) return connection_lost(client, error);
    const char *later = connection->daemon_refuses_unknown ? NULL : find_later_field(request);
    if (later)
        return error_set(error, CLD_UNSUPPORTED, "the daemon at %s is too old to be given %s",
                         connection->path, later);
    if (request->body_case != CLD__REQUEST__BODY__NOT_SET)
        request->id = ++connection->latest_request_id;
    request->release = client->handles.released;
    request->n_release = client->handles.released_count;
    size_t size = cld__request__get_packed_size(request), backlog = connection->channel.backlog;
    if (size > FRAME_MAX_SIZE)
        return error_set(error, CLD_UNSUPPORTED, "the request takes %zu bytes, and the limit is %d",
                         size, FRAME_MAX_SIZE);
    if (connection_is_remote(connection)) fd = -1;
    if (!channel_queue(&connection->channel, &request->base, &fd, fd >= 0))
        return error_from_system(error, "queue a request");
    connection->queued_bytes += connection->channel.backlog - backlog;
    client->handles.released_count = 0;
    return true;
}

bool connection_create(cld_client *client, struct remote *object, uint32_t *field,
                       Cld__Request *request, int fd, struct error *error) {
    if (!handles_add(&client->handles, object, error)) return false;
    *field = object->handle;
    if (connection_queue(client, request, fd, error)) return true;
    handles_withdraw(&client->handles, object);
    return false;
}

static bool has_sent(const cld_client *client, const void *bytes) {
    const struct connection *connection = &client->connection;
    return connection->queued_bytes - connection->channel.backlog >= *(const uint64_t *)bytes;
}

void connection_flush(cld_client *client) {
    struct connection *connection = &client->connection;
    if (channel_flush(&connection->channel) == CHANNEL_OK) {
        wake_waiters(client); // Other senders' frames may have gone out with ours.
        return;
    }
    uint64_t bytes = connection->queued_bytes;
    wake_reader(&client->waiters);
    wait_until(client, has_sent, &bytes, CLD_FOREVER);
}

void connection_send_releases(cld_client *client) {
    if (!client->handles.released_count) return;
    Cld__Request request = CLD__REQUEST__INIT;
    struct error ignored = {0}; // After a failure, the releases go with a later request.
    if (connection_queue(client, &request, -1, &ignored)) connection_flush(client);
    error_deinit(&ignored);
}

// Connecting

// A connected socket, or -1 with errno set.
static int connect_to(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(address.sun_path, path, strlen(path));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    struct timeval timeout = {.tv_sec = ACCEPT_TIMEOUT_S};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static bool nobody_listens(int cause) { return cause == ENOENT || cause == ECONNREFUSED; }

// Describes a failure to connect, from errno. `also_tried` is another path that failed, or NULL.
static bool explain_refusal(const char *path, const char *also_tried, struct error *error) {
    if (nobody_listens(errno))
        return error_set(error, CLD_DISCONNECTED, "no cld daemon at %s%s%s (%m): " ADVICE,
                         also_tried ? also_tried : "", also_tried ? " or " : "", path);
    cld_status status = CLD_DISCONNECTED;
    if (errno == EACCES || errno == EPERM) status = CLD_DENIED;
    else if (errno == EAGAIN) status = CLD_BUSY;
    else if (errno == ENAMETOOLONG) status = CLD_INVALID;
    return error_set(error, status, "cannot connect to the daemon at %s: %m", path);
}

static bool open_socket(cld_client *client, struct error *error) {
    struct connection *connection = &client->connection;
    char user_socket[PATH_MAX];
    snprintf(user_socket, sizeof user_socket, USER_SOCKET, connection->runtime_folder);
    const char *path = *connection->runtime_folder ? user_socket : SYSTEM_SOCKET, *tried = NULL;
    if (*connection->socket) path = connection->socket;

    int fd = connect_to(path);
    // The runtime folder can be another user's, as it is after su.
    if (fd < 0 && path == user_socket && (nobody_listens(errno) || errno == EACCES)) {
        tried = path;
        path = SYSTEM_SOCKET;
        fd = connect_to(path);
    }
    if (fd < 0) return explain_refusal(path, tried, error);
    channel_init(&connection->channel, fd);
    connection->path = client_keep_text(client, path);
    if (!connection->path) return error_no_memory(error);
    return waiters_watch_socket(&client->waiters, fd, error);
}

// libcld-tls lies beside this library, wherever that is: in the system's folder, a build or a
// wheel.
static const struct tls_library *load_tls_library(struct error *error) {
    static const char inside_libcld;
    Dl_info self = {.dli_fname = ""};
    dladdr(&inside_libcld, &self);
    const char *slash = strrchr(self.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s" TLS_LIBRARY_FILE,
             slash ? (int)(slash + 1 - self.dli_fname) : 0, self.dli_fname);
    void *file = dlopen(path, RTLD_NOW);
    const struct tls_library *library = file ? dlsym(file, TLS_LIBRARY_SYMBOL) : NULL;
    if (!library) error_set(error, CLD_UNSUPPORTED, "tls:// needs libcld-tls: %s", dlerror());
    else if (strcmp(library->release, CLD_RELEASE) != 0)
        error_set(error, CLD_UNSUPPORTED, "%s is of release %s, and libcld of " CLD_RELEASE, path,
                  library->release);
    return error->status ? NULL : library;
}

static bool open_session(cld_client *client, struct error *error) {
    struct connection *connection = &client->connection;
    connection_free_session(connection);
    if (!connection->tls && !(connection->tls = load_tls_library(error))) return false;
    struct tls_session *session = connection->session =
        connection->tls->connect(connection->socket, &connection->files);
    if (!session) return error_no_memory(error);
    if (session->status) return error_set(error, session->status, "%s", session->message);
    channel_init(&connection->channel, session->fd);
    connection->channel.transport = &session->transport;
    connection->path = connection->socket;
    return waiters_watch_socket(&client->waiters, session->fd, error);
}

static void send_hello(cld_client *client) {
    Cld__Hello hello = CLD__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    hello.label = client->connection.label;
    hello.weight = client->connection.weight;
    char *capabilities[3];
    hello.capabilities = capabilities;
    capabilities[hello.n_capabilities++] = WEIGHT_FILES;
    if (client->connection.own_kernels) capabilities[hello.n_capabilities++] = OWN_KERNELS;
    if (client->connection.progress.is_wanted) capabilities[hello.n_capabilities++] = PROGRESS;
    const char *token = client->connection.token;
    bool remote = names_tls(client->connection.socket);
    if (remote) hello.credentials = (ProtobufCBinaryData){strlen(token), (uint8_t *)token};
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_HELLO;
    request.hello = &hello;
    struct error error = {0};
    client->connection.state = CONNECTION_HANDSHAKE;
    if (client->connection.has_unknown_option)
        error_set(&error, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_connect_options));
    bool opened =
        !error.status && (remote ? open_session(client, &error) : open_socket(client, &error));
    if (opened && connection_queue(client, &request, -1, &error)) connection_flush(client);
    else drop_for(client, &error);
}

static bool handshake_is_over(const cld_client *client, const void *unused) {
    (void)unused;
    return client->connection.state != CONNECTION_HANDSHAKE;
}

bool connection_open(cld_client *client, struct error *error) {
    struct connection *connection = &client->connection;
    // An idle client learns only here that its daemon has gone, in time to connect to a restarted
    // one.
    connection_exchange(client);
    if (connection->state == CONNECTION_DOWN) send_hello(client);
    if (!wait_until(client, handshake_is_over, NULL, WELCOME_TIMEOUT_MS))
        drop_because_daemon(client, CLD_DISCONNECTED, "does not answer", NULL);
    if (connection->state == CONNECTION_READY) return true;
    return error && error_set(error, connection->status, "%s", connection->reason);
}
