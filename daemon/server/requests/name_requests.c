#include "daemon/server/requests/name_requests.h"

void serve_publish(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct error error = {0};
    struct object *object = handles_at(&connection->handles, request->publish->handle);
    names_publish(&connection->clients->names, &connection->identity, request->publish, object,
                  &error);
    send_outcome(connection, &error);
}

void serve_unpublish(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct error error = {0};
    names_unpublish(&connection->clients->names, &connection->identity, request->unpublish, &error);
    send_outcome(connection, &error);
}
