#include "client/lib/question.h"

#include "client/lib/client.h"
#include "proto/unpack.h"

struct question {
    uint64_t request_id;
    const ProtobufCMessageDescriptor *kind;
    struct error *error;
    void *answer;
    bool settled;
    TAILQ_ENTRY(question) link;
};

static void settle(cld_client *client, struct question *question) {
    TAILQ_REMOVE(&client->questions, question, link);
    question->settled = true;
}

// The protocol also allows a daemon that names no request, and answers in the order asked.
static struct question *find(const cld_client *client, uint64_t request_id) {
    struct question *question;
    TAILQ_FOREACH (question, &client->questions, link)
        if (!request_id || question->request_id == request_id) break;
    return question;
}

bool question_take_answer(cld_client *client, uint64_t request_id, ProtobufCMessage *answer) {
    struct question *question = find(client, request_id);
    if (!question) return false;
    const Cld__Outcome *outcome = (const Cld__Outcome *)answer;
    if (answer->descriptor == &cld__outcome__descriptor && outcome->status) {
        error_set(question->error, (cld_status)outcome->status, "%s", outcome->message);
        message_free(answer);
    } else if (answer->descriptor == question->kind) {
        question->answer = answer;
    } else {
        return false;
    }
    settle(client, question);
    return true;
}

void questions_abandon(cld_client *client) {
    for (struct question *question; (question = TAILQ_FIRST(&client->questions));) {
        connection_lost(client, question->error);
        settle(client, question);
    }
}

static bool is_settled(const cld_client *client, const void *question) {
    (void)client;
    return ((const struct question *)question)->settled;
}

void *question_await(cld_client *client, const ProtobufCMessageDescriptor *kind,
                     struct error *error) {
    struct question question = {client->connection.latest_request_id, kind, error};
    TAILQ_INSERT_TAIL(&client->questions, &question, link);
    connection_flush(client);
    wait_until(client, is_settled, &question, CLD_FOREVER);
    return question.answer;
}
