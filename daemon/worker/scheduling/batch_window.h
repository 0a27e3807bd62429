// The ready jobs of one program that could join a batch, and how long it pays to wait for more.
//
// A run costs its launches however few rows it has. So while the launches would take over a quarter
// of the waiting jobs' time, they let the run before them end, and give its members a moment to
// send their next jobs. Otherwise clients that send one job at a time would settle into many small
// batches. A job that finds its program idle, and no batch just ended, never waits.
#pragma once

#include "daemon/worker/jobs/job.h"

enum { MAX_BATCH_SIZE = 64 };

struct batch_window {
    struct job_list jobs;
    size_t count;
    size_t expected, returned; // Of the members of the latest batch.
    uint64_t until_ns;
    unsigned backoff; // Batches after which no job is expected, since the last wait was in vain.
};

// Adds the job to its program's window.
void batch_window_add(struct job *job);
// Does nothing if the job is in no window.
void batch_window_remove(struct job *job);
// Notes that a batch of that many members has ended.
void batch_window_expect(struct batch_window *window, size_t members, uint64_t now);

// Whether the window's jobs should wait, with so many `runs` of their program on the device. If so,
// `*retry_ns` may be set to when the window closes by itself.
bool batch_window_stays_open(struct batch_window *window, unsigned runs, uint64_t now,
                             uint64_t *retry_ns);
