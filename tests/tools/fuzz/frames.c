// An input is all that a client sends, to a server whose two workers are played here.
//
// Its first bytes script those workers: after each frame, one of these bytes says what the workers
// do. A frame that declares descriptors gets memfds. When the client has left, it must owe nothing.
#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/server/clients/connection.h"
#include "daemon/server/clients/shared_notices.h"
#include "daemon/server/requests/dispatch.h"
#include "proto/unpack.h"
#include "tests/tools/fuzz/target.h"

enum { DEVICES = 2, SCRIPT_SIZE = 8, HEADER_SIZE = 8, MEMFD_SIZE = 4096 };
enum event {
    NOTHING,
    ANSWER_OLDEST,
    ANSWER_ALL,
    FAIL_OLDEST,
    LOSE_FIRST,
    LOSE_SECOND,
    EVENT_COUNT
};

static const struct endpoint_handlers no_handlers;

static void answer(struct connection *connection, const struct object *object, Cld__Status status) {
    static uint8_t digest[sizeof(struct digest)];
    Cld__Loaded loaded = {PROTOBUF_C_MESSAGE_INIT(&cld__loaded__descriptor),
                          object->handle,
                          status,
                          "",
                          {sizeof digest, digest}};
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = object->handle;
    completion.status = status;
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.client = connection->identity.id;
    notice.reply = object->kind == OBJECT_JOB ? REPLY(0, COMPLETION, .completion = &completion)
                                              : REPLY(0, LOADED, .loaded = &loaded);
    shared_worker_handlers.notice(&connection->identity.supervisors[object->device], &notice,
                                  &(struct frame){0});
}

static void play_workers(struct client_set *clients, enum event event) {
    if (event >= LOSE_FIRST)
        shared_worker_handlers.lost(&clients->workers->supervisors[event - LOSE_FIRST]);
    for (bool more = event && event < LOSE_FIRST; more && clients->connection_count;
         more = event == ANSWER_ALL) {
        const struct object *oldest = TAILQ_FIRST(&clients->connections[0]->handles.pending);
        if (!oldest) return;
        answer(clients->connections[0], oldest,
               event == FAIL_OLDEST ? CLD__STATUS__STATUS_INVALID : CLD__STATUS__STATUS_OK);
    }
}

static int make_memfd(int seals) {
    int fd = memfd_create("fuzz", MFD_ALLOW_SEALING);
    if (ftruncate(fd, MEMFD_SIZE) || fcntl(fd, F_ADD_SEALS, seals)) abort();
    return fd;
}

// Returns the size of the frame, or of what there is of it.
static size_t send_frame(int socket, const uint8_t *bytes, size_t size) {
    enum { LOAD_TAG = 3 << 3 | 2 };
    uint32_t header[2] = {0};
    memcpy(header, bytes, MIN(size, sizeof header));
    size = MIN(size, (size_t)HEADER_SIZE + header[0]);
    bool loads = size > HEADER_SIZE && bytes[HEADER_SIZE] == LOAD_TAG;
    int fds[FRAME_MAX_FDS + 1];
    size_t count = header[1] % (LENGTH(fds) + 1);
    for (size_t i = 0; i < count; i++)
        fds[i] = make_memfd(F_SEAL_SHRINK | (loads ? F_SEAL_WRITE : 0));

    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fds)];
    } control = {{CMSG_LEN(count * sizeof *fds), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), fds, count * sizeof *fds);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = count ? CMSG_SPACE(count * sizeof *fds) : 0};
    sendmsg(socket, &message, MSG_NOSIGNAL);
    for (size_t i = 0; i < count; i++) close(fds[i]);
    return size;
}

static void converse(struct client_set *clients, const uint8_t *script, const uint8_t *bytes,
                     size_t size) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)) abort();
    connection_open(clients, ends[0], NULL);
    for (size_t at = 0, turn = 0; at < size && clients->connection_count; turn++) {
        at += send_frame(ends[1], bytes + at, size - at);
        uv_run(clients->loop, UV_RUN_NOWAIT);
        play_workers(clients, script[turn % SCRIPT_SIZE] % EVENT_COUNT);
    }
    close(ends[1]);
    while (clients->connection_count) uv_run(clients->loop, UV_RUN_NOWAIT);
    client_set_stop(clients);
}

static int lowest_free_descriptors(void) {
    int fds[2 * FRAME_MAX_FDS];
    for (size_t i = 0; i < LENGTH(fds); i++) fds[i] = dup(STDERR_FILENO);
    for (size_t i = 0; i < LENGTH(fds); i++) close(fds[i]);
    return fds[LENGTH(fds) - 1];
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size < SCRIPT_SIZE) return 0;
    Cld__Device device = CLD__DEVICE__INIT;
    Cld__Inventory__Entry entry = {.device = &device}, *entries[DEVICES] = {&entry, &entry};
    struct supervisor supervisors[DEVICES];
    struct config config = {.everyone.policy = unlimited_policy};
    config.everyone.policy.own_kernels = PERMISSION_NO; // Those would be real processes.
    uv_loop_t loop;
    uv_loop_init(&loop);
    struct worker_pool workers = {&loop, &(Cld__Inventory){.n_entries = DEVICES, entries}, DEVICES,
                                  supervisors};
    struct event_feed feed = {0};
    struct client_set clients = {&loop, &config, &workers, &feed, dispatch_frame};
    client_set_start(&clients);
    for (uint32_t i = 0; i < DEVICES; i++)
        supervisors[i] = (struct supervisor){
            i, .owner = &clients, .link = endpoint_new(&loop, &no_handlers, NULL),
            .watchdog.loop = &loop, .counters = CLD__COUNTERS__INIT};
    int before = lowest_free_descriptors();

    converse(&clients, bytes, bytes + SCRIPT_SIZE, size - SCRIPT_SIZE);

    for (size_t i = 0; i < DEVICES; i++) {
        assert(supervisors[i].jobs == 0);
        endpoint_free(supervisors[i].link);
    }
    for (int resource = 0; resource < RESOURCE_COUNT; resource++)
        assert(clients.accounts.all.items[0]->used[resource] == 0);
    assert(!clients.accounts.all.items[0]->overhead && !clients.accounts.all.items[0]->descriptors);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert(lowest_free_descriptors() == before);
    uv_loop_close(&loop);
    client_set_deinit(&clients);
    return 0;
}
