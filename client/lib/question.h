// Requests that the daemon answers at once, in the order asked, and with no handle.
#pragma once

#include <sys/queue.h>

#include "cld.pb-c.h"
#include "client/lib/handles.h"

STAILQ_HEAD(questions, question);

// Waits for the answer to the request that was queued last, and lets go of the lock. The caller
// frees the message, which is of this kind. NULL on failure.
void *question_await(cld_client *client, const ProtobufCMessageDescriptor *kind,
                     struct error *error);
// The same for an Outcome, which it turns into the error unless that is a success.
Cld__Outcome *question_await_outcome(cld_client *client, struct error *error);

// Takes the message if it is the kind of answer that is due.
bool question_take_answer(cld_client *client, ProtobufCMessage *answer);
// Fails the questions that a lost connection will never answer.
void questions_abandon(cld_client *client);
