#include "daemon/server/requests/handler.h"

void send_full_outcome(struct connection *connection, Cld__Outcome *outcome, struct error *error) {
    outcome->status = (Cld__Status)error->status;
    outcome->message = error->message;
    connection_reply(connection, REPLY(connection->request_id, OUTCOME, .outcome = outcome), NULL,
                     0);
}

void send_outcome(struct connection *connection, struct error *error) {
    Cld__Outcome outcome = CLD__OUTCOME__INIT;
    send_full_outcome(connection, &outcome, error);
}

void fail_with_outcome(struct connection *connection, Cld__Request *request, struct error *error) {
    (void)request;
    send_outcome(connection, error);
}
