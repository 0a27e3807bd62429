// The event feed: numbered lines of JSON on a nanomsg PUB socket, for administrators' monitors.
//
// nanomsg drops messages, knows no peer's identity, and aborts on stray input. So the feed carries
// nothing that a job depends on, its socket is open to the daemon's user alone, and it runs in a
// process of its own (daemon/feed). This module sends that process the events, and restarts it.
#pragma once

#include <uv.h>

#include "cld.h"
#include "daemon/server/io/child.h"

struct event_feed {
    char *address;   // NULL if there is no feed.
    uint64_t latest; // The number of the last event, sent or not.
    struct child *child;
    struct endpoint *link;
    uv_timer_t restart;
    bool stopped;
};

// The feed's socket is named after `socket`, the daemon's.
void feed_start(struct event_feed *feed, uv_loop_t *loop, const char *socket);
// The feed must last until the loop has run out.
void feed_stop(struct event_feed *feed);

// A member of an event's JSON object. Its value is `text`, or `number` if `text` is NULL.
struct event_field {
    const char *name, *text;
    uint64_t number;
};

// `fields` ends with a field that has no name.
void feed_publish(struct event_feed *feed, const char *kind, const struct event_field *fields);
#define FEED(feed, kind, ...)                                                                      \
    feed_publish(feed, kind, (const struct event_field[]){__VA_ARGS__, {0}})

// A status as events spell it, such as "OVER_QUOTA".
const char *status_word(cld_status status);
