// The event feed: numbered lines of JSON on a nanomsg PUB socket, for administrators' monitors.
//
// nanomsg drops messages, knows no peer's identity, and aborts on stray input. So the feed carries
// nothing that a job depends on, its socket is open to the daemon's user alone, and it runs in a
// process of its own, which is replaced if it dies.
#pragma once

#include <uv.h>

#include "cld.h"
#include "daemon/server/io/endpoint.h"

struct feed {
    char *address;   // NULL if there is no feed.
    uint64_t latest; // The number of the last event, sent or not.
    struct child *child;
    struct endpoint *link;
    uv_timer_t restart;
    bool stopped;
};

// Its socket lies beside the daemon's.
void feed_start(struct feed *feed, uv_loop_t *loop, const char *socket);
// The feed must last until the loop has run out.
void feed_stop(struct feed *feed);

// Text, or else a number.
struct field {
    const char *name, *text;
    uint64_t number;
};

// `fields` ends with one that has no name.
void feed_publish(struct feed *feed, const char *kind, const struct field *fields);
#define FEED(feed, kind, ...) feed_publish(feed, kind, (const struct field[]){__VA_ARGS__, {0}})

// "OVER_QUOTA"
const char *status_word(cld_status status);

// The feed's own process. Takes ownership of `link`, and returns the exit status.
int feed_main(int link, const char *address);
