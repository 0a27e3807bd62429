#include "daemon/server/reports.h"

#include <unistd.h>

#include "daemon/server/child.h"

void reports_send_welcome(struct connection *connection, uint32_t version) {
    struct server *server = connection->server;
    Cld__Device *devices[MAX_DEVICES];
    for (uint32_t i = 0; i < server->device_count; i++)
        devices[i] = server->inventory->entries[i]->device;

    Cld__Welcome welcome = CLD__WELCOME__INIT;
    welcome.version = version;
    welcome.instance = (ProtobufCBinaryData){sizeof server->instance, server->instance};
    welcome.release = CLD_RELEASE;
    welcome.n_devices = server->device_count;
    welcome.devices = devices;
    connection_reply(connection, REPLY(WELCOME, .welcome = &welcome), NULL, 0);
}

static Cld__WorkerReport *describe_worker(struct arena *arena, struct supervisor *supervisor) {
    static char *const states[] = {
        [WORKER_DOWN] = "down", [WORKER_STARTING] = "starting", [WORKER_READY] = "ready"};
    Cld__WorkerReport *worker = ARENA_NEW(arena, Cld__WorkerReport, 1);
    cld__worker_report__init(worker);
    worker->device = supervisor->device;
    worker->pid = child_pid(supervisor->worker);
    worker->state = states[supervisor->state];
    worker->restarts = supervisor->restarts;
    worker->counters = &supervisor->counters;
    return worker;
}

static Cld__ClientReport *describe_client(struct arena *arena,
                                          const struct connection *connection) {
    const struct objects *objects = &connection->objects;
    Cld__ClientReport *client = ARENA_NEW(arena, Cld__ClientReport, 1);
    cld__client_report__init(client);
    client->id = connection->id;
    client->pid = (uint32_t)connection->peer.pid;
    client->uid = connection->peer.uid;
    client->programs = objects->counts[OBJECT_PROGRAM];
    client->tensors = objects->counts[OBJECT_TENSOR];
    client->shared = objects->counts[OBJECT_SHARED];
    client->jobs = objects->unanswered_counts[OBJECT_JOB];
    return client;
}

void reports_send_report(struct connection *connection) {
    struct server *server = connection->server;
    struct arena arena = {0};
    Cld__Report report = CLD__REPORT__INIT;
    report.pid = (uint32_t)getpid();
    report.uptime_ms = uv_now(&server->loop) - server->started_ms;

    report.workers = ARENA_NEW(&arena, Cld__WorkerReport *, server->device_count);
    for (uint32_t i = 0; i < server->device_count; i++)
        report.workers[report.n_workers++] = describe_worker(&arena, &server->supervisors[i]);

    uid_t asker = connection->peer.uid;
    bool sees_all = asker == 0 || asker == geteuid();
    report.clients = ARENA_NEW(&arena, Cld__ClientReport *, server->connection_count);
    for (size_t i = 0; i < server->connection_count; i++) {
        const struct connection *other = server->connections[i];
        if (other->welcomed && (sees_all || other->peer.uid == asker))
            report.clients[report.n_clients++] = describe_client(&arena, other);
    }
    connection_reply(connection, REPLY(REPORT, .report = &report), NULL, 0);
    arena_deinit(&arena);
}
