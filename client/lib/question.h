// Questions: requests whose answer is a Report or an Outcome, for which the calling thread waits.
// The answer names its question by the request's id.
#pragma once

#include <sys/queue.h>

#include "cld.pb-c.h"
#include "client/lib/handles.h"

TAILQ_HEAD(questions, question);

// Waits for the answer to the request that was queued last, and releases the lock meanwhile. The
// answer is a message of the type `kind`, which the caller frees. NULL on failure, which includes
// an Outcome that is no success.
void *question_await(cld_client *client, const ProtobufCMessageDescriptor *kind,
                     struct error *error);

// Takes ownership of the answer, unless no question awaits it.
bool question_take_answer(cld_client *client, uint64_t request_id, ProtobufCMessage *answer);
// Fails the questions that a lost connection will never answer.
void questions_abandon(cld_client *client);
