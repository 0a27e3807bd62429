// What every part of a worker uses: its device, its link to the server, and its counters.
//
// The main thread owns all of a worker's state and enqueues every job's commands. It never waits
// for the compiler, and waits for the device only a moment. Tasks (tasks.h) plan and compile on
// other threads, and a thread for each stream watches the device. Both report back by worker_wake.
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "daemon/base/clock.h"
#include "daemon/base/digest.h"
#include "daemon/compiler/codegen/target.h"
#include "daemon/device/device.h"
#include "proto/channel.h"

#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct worker {
    const struct worker_settings *settings;
    struct device *device;
    struct target target; // Without features. To compile, use tested_target.
    // What tasks have found that the device cannot do after all.
    _Atomic use_set rejected_templates;
    _Atomic int group_size_limit; // 0, or the work-items that its most demanding kernel takes.
    struct tasks *tasks;
    struct channel link;
    int wakeup;     // An eventfd.
    uint64_t nonce; // For the next job's random numbers. It starts at random.

    // Every notice to the server carries what follows.
    Cld__Counters counters, reported;
    uint64_t busy_ns; // Kept apart from `counters`, or every slice would cause a report.
    _Atomic uint32_t untuned_kinds; // Likewise, since tasks add to it.
    // While a suspect job has the device to itself, the server knows whom to blame for a crash.
    struct {
        struct digest *program; // NULL if no suspect job is on the device.
        uint64_t account;
    } suspect;
    uint64_t notified_ns;
};

// Wakes the main thread, from any other.
void worker_wake(struct worker *worker);
void worker_start_thread(struct worker *worker, pthread_t *thread, void *(*run)(void *),
                         void *argument);

// Queues a notice for the server. `fd` is borrowed, or -1.
void worker_notify(struct worker *worker, Cld__Notice *notice, int fd);
// Queues a reply that the server passes on to a client.
void worker_reply(struct worker *worker, uint64_t client, Cld__Reply *reply, int fd);
// Queues a notice that has nothing but the counters and the suspect.
void worker_heartbeat(struct worker *worker);
// Whether the counters differ from those of the latest notice.
bool worker_counters_changed(struct worker *worker);

// Ends the process, since the device cannot be trusted any more and only a new process can use it.
_Noreturn void worker_give_up(struct worker *worker, const struct error *error);
_Noreturn void worker_give_up_because(struct worker *worker, const char *cause);
