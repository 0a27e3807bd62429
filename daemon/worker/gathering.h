// The ready jobs of one program that could join a batch, and when it pays to let more of them come.
//
// A run costs its launches however few rows it has. So while the jobs that wait have less work than
// that, they let the run before them end, and give its members a moment to send their next jobs.
// Otherwise clients that send one job at a time would settle into many small batches. A job that
// finds its program idle, and no batch just ended, never waits.
#pragma once

#include "daemon/worker/state.h"

struct gathering {
    struct job_list jobs;
    size_t count;
    size_t expected, returned; // Of the members of the latest batch.
    uint64_t until_ns;
    unsigned rest; // Batches after which none is expected, since the last wait was in vain.
};

void gathering_add(struct gathering *gathering, struct job *job);
void gathering_remove(struct gathering *gathering, struct job *job);
// A batch of that many has ended.
void gathering_expect(struct gathering *gathering, size_t members, uint64_t now);

// Whether the jobs should wait, with so many of the program's `runs` on the device. If so,
// `*retry_ns` may be set to when that changes by itself.
bool gathering_goes_on(struct gathering *gathering, unsigned runs, uint64_t now,
                       uint64_t *retry_ns);
