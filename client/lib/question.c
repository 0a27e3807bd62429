#include "client/lib/question.h"

#include "client/lib/client.h"
#include "proto/unpack.h"

struct question {
    const ProtobufCMessageDescriptor *kind;
    struct error *error;
    void *answer;
    bool settled;
    STAILQ_ENTRY(question) link;
};

static void settle(cld_client *client, struct question *question) {
    STAILQ_REMOVE_HEAD(&client->questions, link);
    question->settled = true;
}

bool question_take_answer(cld_client *client, ProtobufCMessage *answer) {
    struct question *question = STAILQ_FIRST(&client->questions);
    if (!question || question->kind != answer->descriptor) return false;
    question->answer = answer;
    settle(client, question);
    return true;
}

void questions_abandon(cld_client *client) {
    for (struct question *question; (question = STAILQ_FIRST(&client->questions));) {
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
    struct question question = {kind, error};
    STAILQ_INSERT_TAIL(&client->questions, &question, link);
    connection_flush(client);
    wait_until(client, is_settled, &question, CLD_FOREVER);
    return question.answer;
}

Cld__Outcome *question_await_outcome(cld_client *client, struct error *error) {
    Cld__Outcome *outcome = question_await(client, &cld__outcome__descriptor, error);
    if (!outcome || !outcome->status) return outcome;
    error_set(error, (cld_status)outcome->status, "%s", outcome->message);
    message_free(outcome);
    return NULL;
}
