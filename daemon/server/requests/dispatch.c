#include "daemon/server/requests/dispatch.h"

#include <inttypes.h>

#include "daemon/base/headroom.h"
#include "daemon/server/requests/handshake.h"
#include "daemon/server/requests/job_requests.h"
#include "daemon/server/requests/memory_requests.h"
#include "daemon/server/requests/name_requests.h"
#include "daemon/server/requests/object_lifetime.h"
#include "daemon/server/requests/program_requests.h"
#include "daemon/server/requests/reports.h"
#include "daemon/server/requests/tensor_requests.h"
#include "proto/unknown.h"
#include "proto/unpack.h"

static const struct request_handlers {
    serve_function *serve;
    fail_function *fail;
    bool takes_fds, remote_only;
} handlers[] = {
    [CLD__REQUEST__BODY__NOT_SET] = {NULL, fail_with_outcome},
    [CLD__REQUEST__BODY_HELLO] = {serve_hello},
    [CLD__REQUEST__BODY_LOAD] = {serve_load, fail_load, .takes_fds = true},
    [CLD__REQUEST__BODY_NEW_TENSOR] = {serve_new_tensor, fail_new_tensor},
    [CLD__REQUEST__BODY_SHARE] = {serve_share, fail_share, .takes_fds = true},
    [CLD__REQUEST__BODY_SUBMIT] = {serve_submit, fail_submit},
    [CLD__REQUEST__BODY_CANCEL] = {serve_cancel, fail_with_outcome},
    [CLD__REQUEST__BODY_SIGNAL] = {serve_signal, fail_with_outcome},
    [CLD__REQUEST__BODY_QUERY] = {serve_query, fail_with_outcome},
    [CLD__REQUEST__BODY_PUBLISH] = {serve_publish, fail_with_outcome},
    [CLD__REQUEST__BODY_UNPUBLISH] = {serve_unpublish, fail_with_outcome},
    [CLD__REQUEST__BODY_OPEN_TENSOR] = {serve_open_tensor, fail_open_tensor},
    [CLD__REQUEST__BODY_NEW_BLOB] = {serve_new_blob, fail_new_blob, .remote_only = true},
    [CLD__REQUEST__BODY_WRITE] = {serve_write, fail_write, .remote_only = true},
};

// A Hello may have unknown fields, since its sender cannot know the daemon's version yet.
static bool check_known(const Cld__Request *request, struct error *error) {
    struct unknown_part unknown;
    if (request->body_case == CLD__REQUEST__BODY_HELLO ||
        !message_find_unknown(&request->base, &unknown))
        return true;
    if (request->body_case == CLD__REQUEST__BODY__NOT_SET)
        return error_set(error, CLD_UNSUPPORTED,
                         "this daemon, of release " CLD_RELEASE
                         ", knows no request number %" PRIu32,
                         request->base.unknown_fields[0].tag);
    return error_set(error, CLD_UNSUPPORTED, "this daemon, of release " CLD_RELEASE ", knows no %s",
                     unknown.description);
}

// A request that is not known in full may come with descriptors, which a newer daemon would take.
static bool check_protocol(const struct connection *connection, const Cld__Request *request,
                           const struct frame *frame, bool is_known, struct error *error) {
    if ((request->body_case == CLD__REQUEST__BODY_HELLO) == connection->welcomed)
        return error_set(error, CLD_INVALID, "Hello must be the first request, and come once");
    if (frame->fd_count && is_known && !handlers[request->body_case].takes_fds)
        return error_set(error, CLD_INVALID, "descriptors came with a request that takes none");
    if (handlers[request->body_case].remote_only && !connection->remote)
        return error_set(error, CLD_INVALID, "NewBlob and Write are for clients over TLS");
    return true;
}

// Whether the request opens a model of the configuration that is still loading.
static bool awaits_preload(const struct connection *connection, const Cld__Request *request) {
    const struct client_set *clients = connection->clients;
    return request->body_case == CLD__REQUEST__BODY_LOAD &&
           preloads_will_publish(&clients->preloads, request->load->name) &&
           !names_find(&clients->names, &connection->identity, request->load->owner,
                       request->load->name);
}

static void serve_body(struct connection *connection, Cld__Request *taken, struct frame *frame) {
    connection->parked = awaits_preload(connection, taken) ? taken : NULL;
    if (connection->parked) return;
    if (handlers[taken->body_case].serve)
        handlers[taken->body_case].serve(connection, taken, frame);
    message_free(taken);
}

static void serve_request(struct connection *connection, Cld__Request *taken, struct frame *frame) {
    struct error unknown = {0}, violation = {0};
    bool is_known = check_known(taken, &unknown);
    if (!check_protocol(connection, taken, frame, is_known, &violation)) {
        connection_refuse(connection, violation.status, "%s", violation.message);
        message_free(taken);
        return;
    }
    for (size_t i = 0; i < taken->n_release; i++) release_handle(connection, taken->release[i]);
    if (is_known) {
        serve_body(connection, taken, frame);
    } else {
        handlers[taken->body_case].fail(connection, taken, &unknown);
        message_free(taken);
    }
}

void dispatch_frame(struct connection *connection, struct frame *frame) {
    // A worker unpacks the request too, and has no way to refuse it, so its unpacked size is
    // limited here.
    size_t most = frame->size > MAX_HELLO_BYTES ? headroom_max_transient() : SIZE_MAX;
    Cld__Request *request =
        message_unpack_within(&cld__request__descriptor, frame->bytes, frame->size, most);
    if (!request) {
        connection_refuse(
            connection, CLD_INVALID,
            "a frame is not a well-formed Request, or takes too much memory to unpack");
        return;
    }
    connection->request_id = request->id;
    serve_request(connection, request, frame);
    connection->request_id = 0;
}

// Goes through the list backwards, since a connection that closes leaves the list.
void dispatch_parked(struct client_set *clients) {
    for (size_t i = clients->connection_count; i--;) {
        struct connection *connection = clients->connections[i];
        if (!connection->parked) continue;
        connection->request_id = connection->parked->id;
        serve_body(connection, connection->parked, &(struct frame){0});
        connection->request_id = 0;
        connection_throttle(connection);
    }
}
