// The commands that describe the daemon: devices and status.
#include <inttypes.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"

#define ADD_NUMBER(object, source, field)                                                          \
    cJSON_AddNumberToObject(object, #field, (double)(source)->field)
#define ADD_STRING(object, source, field) cJSON_AddStringToObject(object, #field, (source)->field)

static const char *kind_name(const cld_device *device) {
    switch (device->kind) {
    case CLD_DEVICE_CPU: return "cpu";
    case CLD_DEVICE_GPU: return "gpu";
    case CLD_DEVICE_ACCELERATOR: return "accelerator";
    default: return "other";
    }
}

static void add_device(cJSON *object, const cld_device *device, bool is_default) {
    ADD_NUMBER(object, device, index);
    ADD_STRING(object, device, name);
    cJSON_AddStringToObject(object, "kind", kind_name(device));
    cJSON_AddBoolToObject(object, "default", is_default);
    ADD_STRING(object, device, vendor);
    ADD_STRING(object, device, platform);
    ADD_STRING(object, device, version);
    ADD_STRING(object, device, driver);
    ADD_STRING(object, device, uuid);
    ADD_NUMBER(object, device, compute_units);
    ADD_NUMBER(object, device, memory);
    ADD_NUMBER(object, device, max_allocation);
    ADD_STRING(object, device, extensions);
}

static void print_device(const cld_device *device, bool is_default) {
    print_text("%d: %s%s", device->index, device->name, is_default ? " (default)" : "");
    printf("\n   %s, %u compute units, ", kind_name(device), device->compute_units);
    print_size(device->memory);
    printf("\n   ");
    print_text("%s, driver %s, %s", device->platform, device->driver, device->version);
    putchar('\n');
    if (!*device->uuid) return;
    print_text("   UUID %s", device->uuid);
    putchar('\n');
}

bool command_devices(cld_client *client, const struct options *options) {
    const cld_device *own = cld_device_find(client, NULL), *device;
    cJSON *list = options->json ? or_die(cJSON_CreateArray()) : NULL;
    for (int32_t i = 0; (device = cld_device_at(client, i)); i++) {
        if (list) add_device(json_append_object(list), device, device == own);
        else print_device(device, device == own);
    }
    if (list) print_json(list);
    return own || complain("the daemon has no OpenCL device: install a driver (for the CPU, "
                           "pocl-opencl-icd) and restart it");
}

static void add_worker(cJSON *object, const cld_worker_info *worker) {
    ADD_NUMBER(object, worker, device);
    ADD_NUMBER(object, worker, pid);
    ADD_STRING(object, worker, state);
    ADD_NUMBER(object, worker, restarts);
    ADD_NUMBER(object, worker, jobs);
    ADD_NUMBER(object, worker, plans);
    ADD_NUMBER(object, worker, compilations);
    ADD_NUMBER(object, worker, cache_loads);
    ADD_NUMBER(object, worker, measurements);
    ADD_NUMBER(object, worker, unmeasured);
    ADD_NUMBER(object, worker, memory);
    ADD_NUMBER(object, worker, programs);
    ADD_NUMBER(object, worker, tensors);
    ADD_NUMBER(object, worker, queued);
}

static void add_client(cJSON *object, const cld_client_info *client) {
    ADD_NUMBER(object, client, id);
    ADD_NUMBER(object, client, pid);
    ADD_NUMBER(object, client, uid);
    ADD_NUMBER(object, client, programs);
    ADD_NUMBER(object, client, tensors);
    ADD_NUMBER(object, client, shared);
    ADD_NUMBER(object, client, jobs);
}

static cJSON *report_to_json(const cld_report *report) {
    cJSON *json = or_die(cJSON_CreateObject());
    ADD_NUMBER(json, cld_report_daemon(report), pid);
    ADD_STRING(json, cld_report_daemon(report), release);
    ADD_NUMBER(json, cld_report_daemon(report), uptime_ms);
    cJSON *workers = or_die(cJSON_AddArrayToObject(json, "workers"));
    for (size_t i = 0; cld_report_worker(report, i); i++)
        add_worker(json_append_object(workers), cld_report_worker(report, i));
    cJSON *clients = or_die(cJSON_AddArrayToObject(json, "clients"));
    for (size_t i = 0; cld_report_client(report, i); i++)
        add_client(json_append_object(clients), cld_report_client(report, i));
    return json;
}

static void print_worker(const cld_worker_info *worker, const cld_device *device) {
    print_text("Device %d, %s: %s", worker->device, device ? device->name : "?", worker->state);
    printf(", pid %u, %u restarts\n", worker->pid, worker->restarts);
    printf("  now:    %" PRIu64 " programs, %" PRIu64 " tensors, %" PRIu64 " jobs queued, ",
           worker->programs, worker->tensors, worker->queued);
    print_size(worker->memory);
    printf("\n  so far: %" PRIu64 " jobs, %" PRIu64 " plans, %" PRIu64 " kernels compiled, %" PRIu64
           " from the disk cache\n\n",
           worker->jobs, worker->plans, worker->compilations, worker->cache_loads);
}

static void print_report(cld_client *client, const cld_report *report) {
    const cld_daemon_info *daemon = cld_report_daemon(report);
    print_text("cld %s", daemon->release);
    printf(", pid %u, up for %" PRIu64 " s\n\n", daemon->pid, daemon->uptime_ms / 1000);
    const cld_worker_info *worker;
    for (size_t i = 0; (worker = cld_report_worker(report, i)); i++)
        print_worker(worker, cld_device_at(client, worker->device));
    puts("  CLIENT      PID      UID PROGRAMS  TENSORS   SHARED     JOBS");
    const cld_client_info *peer;
    for (size_t i = 0; (peer = cld_report_client(report, i)); i++)
        printf("%8" PRIu64 " %8u %8u %8u %8u %8u %8u\n", peer->id, peer->pid, peer->uid,
               peer->programs, peer->tensors, peer->shared, peer->jobs);
}

bool command_status(cld_client *client, const struct options *options) {
    cld_report *report = cld_report_new(client);
    bool answered = cld_report_status(report) == CLD_OK;
    if (!answered) complain("%s", cld_report_error(report));
    else if (options->json) print_json(report_to_json(report));
    else print_report(client, report);
    cld_report_free(report);
    return answered;
}
