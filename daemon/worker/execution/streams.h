// The slices that are on the device, and how much of the device's time each takes.
//
// A stream is an in-order queue of a few slices, of which the oldest is running. A thread for each
// stream waits for its slices, because OpenCL's callbacks are slow and do not fire on failure.
// While several streams are busy, the device's time is split evenly among them.
#pragma once

#include "daemon/worker/core/context.h"
#include "daemon/worker/execution/cost.h"

enum { STREAM_DEPTH = 4 };

// Commands that are enqueued together. Nothing on the device can be interrupted, so a slice's
// length bounds how long more urgent work must wait.
struct slice {
    void *owner;
    struct forecast forecast;
    uint64_t enqueued_ns, ended_ns, device_ns;
    struct event *event; // NULL tells the stream's thread to stop.
    struct error error;
};

struct streams *streams_new(struct worker *worker);
// No slice may be left.
void streams_free(struct streams *streams);

// The owner of a stream's slice, counted from the oldest. NULL past the last.
void *streams_owner(const struct streams *streams, int index, int position);
// The seconds that a stream's slices, from that position on, were expected to take.
double streams_forecast(const struct streams *streams, int index, int position);
// When the oldest slice was enqueued, or 0 if the device has none.
uint64_t streams_oldest_ns(struct streams *streams);

// Who waits for a slice's commands. All but the first need the stream to have been empty.
enum slice_waiter {
    WAITER_STREAM, // The stream's thread.
    WAITER_CALLER,
    WAITER_NONE, // The caller has carried them out itself.
};

// A slice's commands are enqueued between these two calls.
struct slice *streams_open_slice(struct streams *streams, int index, void *owner);
void streams_close_slice(struct streams *streams, int index, enum slice_waiter waiter);
// The finished slice that ended first, or NULL. Valid until the next streams_open_slice.
const struct slice *streams_collect(struct streams *streams);
