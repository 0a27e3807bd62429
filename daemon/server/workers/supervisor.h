// Keeps a worker process running on one device: starts it, watches it for hangs, and restarts it.
//
// There is always a link to send orders on. When a worker is lost, its link goes with it, and
// later orders queue on a fresh link for the worker that will take its place.
//
// A private worker starts only when there is an order for it. It may be running a client's native
// code, so nothing that it says is trusted.
#pragma once

#include <uv.h>

#include "daemon/base/digest.h"
#include "daemon/base/error.h"
#include "daemon/base/settings.h"
#include "daemon/server/io/child.h"
#include "worker.pb-c.h"

// The state of the supervised worker.
enum supervisor_state { SUPERVISOR_DOWN, SUPERVISOR_STARTING, SUPERVISOR_READY };

struct supervisor;

struct supervisor_handlers {
    void (*notice)(struct supervisor *supervisor, Cld__Notice *notice, const struct frame *frame);
    // Optional. A new worker has sent its first notice.
    void (*ready)(struct supervisor *supervisor);
    // The link's backlog is back at 0.
    void (*drained)(struct supervisor *supervisor);
    // All that the worker held is gone, and it answers nothing more. The link is a new one.
    void (*lost)(struct supervisor *supervisor);
    // For a shared worker only, after `lost`: it crashed or hung while this quarantined program had
    // the device to itself.
    void (*faulted)(struct supervisor *supervisor, const struct digest *program, uint64_t account);
    // Optional. After supervisor_stop, once the supervisor may be freed.
    void (*stopped)(struct supervisor *supervisor);
};

struct supervisor {
    // Set these four, and zero the rest, before supervisor_start.
    uint32_t device;
    struct worker_settings settings;
    const struct supervisor_handlers *handlers;
    void *owner;

    enum supervisor_state state;
    struct child *worker;
    struct endpoint *link;       // NULL once stopped.
    struct error cause;          // Why the worker was lost. Valid while the `lost` handler runs.
    uint32_t jobs;               // Sent, and not yet answered.
    Cld__Counters counters;      // From the latest notice.
    char failed_self_tests[512]; // Likewise.
    uint64_t private_memory;     // The device memory that a private worker last reported.

    uv_timer_t restart;
    uint32_t restarts;
    uint64_t started_ms, delay_ms;

    uv_timer_t watchdog;
    uint64_t last_notice_ms;
    bool paused;

    // The quarantined program that was on the device at the latest notice, and whose job it was.
    bool has_suspect;
    struct digest suspect;
    uint64_t suspect_account;

    uv_idle_t busy_wait; // Keeps the loop from sleeping.
    uint64_t busy_wait_until_ns;
    unsigned closed_handles;
};

static inline bool supervisor_is_private(const struct supervisor *supervisor) {
    return supervisor->settings.privacy != PRIVACY_SHARED;
}

void supervisor_start(struct supervisor *supervisor, uv_loop_t *loop);
// Call it before sending an order. It starts a private worker that is not running.
void supervisor_start_on_demand(struct supervisor *supervisor);
// Counts a job that has been sent. A worker that stays silent while it has jobs has hung.
void supervisor_add_job(struct supervisor *supervisor);
static inline void supervisor_remove_job(struct supervisor *supervisor) { supervisor->jobs--; }
// Stops or resumes reading the worker's notices. While paused, its silence is not a hang.
void supervisor_pause(struct supervisor *supervisor, bool paused);
// Makes the loop poll for a while instead of sleeping, if the device's busy_wait is not 0.
void supervisor_busy_wait(struct supervisor *supervisor, bool has_jobs);
// The supervisor must last until its `stopped` handler runs, or else until the loop has run out.
void supervisor_stop(struct supervisor *supervisor);
