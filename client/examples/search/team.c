#include "team.h"

#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "embedder.h"
#include "util.h"

// The memory that the processes share.
struct board {
    pthread_barrier_t all_loaded;
    atomic_size_t next; // The first passage that nobody has taken.
    struct member members[TEAM_SIZE];
    float scores[];
};

// Returns the size of the batch, which is 0 when none is left.
static size_t take_batch(struct board *board, const struct corpus *corpus, size_t *first) {
    *first = board->next;
    while (*first < corpus->passage_count) {
        size_t count =
            embedder_batch_size(corpus->passages + *first, corpus->passage_count - *first);
        if (atomic_compare_exchange_weak(&board->next, first, *first + count)) return count;
    }
    return 0;
}

static void score_rows(const cld_result *vectors, const float *question, float *scores) {
    const float *elements = vectors->data;
    int64_t rows = vectors->shape.dims[0], width = vectors->shape.dims[1];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < width; i++) scores[row] += elements[row * width + i] * question[i];
}

static void work(struct board *board, struct member *self, const char *model_path,
                 const struct corpus *corpus, const float *question) {
    struct embedder embedder = embedder_open(model_path);
    pthread_barrier_wait(&board->all_loaded);
    *self = (struct member){.pid = getpid(), .started = seconds_now()};
    for (size_t first, count; (count = take_batch(board, corpus, &first));) {
        cld_job *job = embedder_run(&embedder, corpus->passages + first, count);
        score_rows(cld_job_output(job, NULL), question, board->scores + first);
        cld_job_free(job);
        self->passages += count;
    }
    self->ended = seconds_now();
    embedder_close(&embedder);
}

// Returns true in the child, which is killed if this process dies.
static bool fork_member(void) {
    pid_t parent = getpid(), pid = fork();
    if (pid < 0) err(EXIT_FAILURE, "cannot start a process");
    if (pid > 0) return false;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
    return true;
}

static void await_member(void) {
    int status;
    if (wait(&status) < 0) err(EXIT_FAILURE, "cannot wait for a client process");
    if (WIFSIGNALED(status))
        errx(EXIT_FAILURE, "a client process died: %s", strsignal(WTERMSIG(status)));
    if (status != 0) exit(EXIT_FAILURE); // The child has printed the reason.
}

struct outcome team_score(const char *model_path, const struct corpus *corpus,
                          const float *question) {
    size_t scores_size = corpus->passage_count * sizeof(float);
    struct board *board = mmap(NULL, sizeof *board + scores_size, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) err(EXIT_FAILURE, "cannot share memory");
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->all_loaded, &between_processes, TEAM_SIZE);

    fflush(NULL);
    for (int i = 0; i < TEAM_SIZE; i++) {
        if (!fork_member()) continue;
        work(board, &board->members[i], model_path, corpus, question);
        _exit(EXIT_SUCCESS);
    }
    for (int i = 0; i < TEAM_SIZE; i++) await_member();

    struct outcome outcome = {.scores = checked(malloc(scores_size))};
    memcpy(outcome.members, board->members, sizeof outcome.members);
    memcpy(outcome.scores, board->scores, scores_size);
    munmap(board, sizeof *board + scores_size);
    return outcome;
}
