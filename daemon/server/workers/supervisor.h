// Keeps a worker running on one device.
//
// There is always a link to send orders on. When a worker is lost, its link goes with it, and
// later orders queue on a fresh one for the worker that will take its place.
//
// A private worker starts only when there is an order for it. It may be running a client's native
// code, so nothing that it says is trusted.
#pragma once

#include <uv.h>

#include "daemon/base/digest.h"
#include "daemon/base/error.h"
#include "daemon/base/settings.h"
#include "daemon/server/io/endpoint.h"
#include "worker.pb-c.h"

enum worker_state { WORKER_DOWN, WORKER_STARTING, WORKER_READY };

struct supervisor;

struct supervisor_handlers {
    void (*notice)(struct supervisor *supervisor, Cld__Notice *notice, const struct frame *frame);
    void (*ready)(struct supervisor *supervisor);
    // The link's backlog is back at 0.
    void (*drained)(struct supervisor *supervisor);
    // All that the worker held is gone, and it answers nothing more. The link is a new one.
    void (*lost)(struct supervisor *supervisor);
    // Afterwards, if it faulted or hung while a suspect program had the device to itself.
    void (*blame)(struct supervisor *supervisor, const struct digest *program, uint64_t account);
    // After supervisor_stop, once the supervisor may be freed. Optional.
    void (*stopped)(struct supervisor *supervisor);
};

struct supervisor {
    // Set these, and zero the rest, before supervisor_start.
    uint32_t device;
    struct worker_settings settings;
    const struct supervisor_handlers *handlers;
    void *owner;

    struct endpoint *link; // NULL once stopped.
    struct child *worker;
    enum worker_state state;
    uint32_t restarts;
    struct error cause;     // Of a private worker's loss, while the handler runs.
    uint32_t jobs;          // Sent and not yet answered, as its owner counts them.
    Cld__Counters counters; // The latest.
    uv_timer_t restart, patience;
    uint64_t heard_ms;
    bool has_suspect;
    bool ignored;
    struct digest suspect;
    uint64_t suspect_account;
    uint64_t started_ms, delay_ms;
    uv_idle_t awake; // Keeps the loop from sleeping.
    uint64_t awake_until_ns;
    unsigned closed_handles;
};

void supervisor_start(struct supervisor *supervisor, uv_loop_t *loop);
// An order is about to be sent.
void supervisor_demand(struct supervisor *supervisor);
// An order that needs an answer has been sent. A worker that now stays silent has hung.
void supervisor_expect(struct supervisor *supervisor);
// Stops or resumes taking its notices. Meanwhile its silence is no hang.
void supervisor_ignore(struct supervisor *supervisor, bool ignored);
// Polls for a while instead of sleeping, if the device is set up so.
void supervisor_stay_awake(struct supervisor *supervisor, bool has_jobs);
// The supervisor must last until its `stopped` handler runs, or else until the loop has run out.
void supervisor_stop(struct supervisor *supervisor);
