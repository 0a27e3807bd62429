// cldctl load, unload and list.
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"
#include "client/cldctl/report.h"

static bool await_and_free(cld_job *job) {
    bool succeeded = model_await(job);
    cld_job_free(job);
    return succeeded;
}

// Prepares the model on each of its devices, over which jobs spread if they are submitted together.
// A shape that was only assumed may not suit the model, which is no error.
static bool warm_up(cld_client *client, const struct model *model, const struct options *options) {
    size_t count = 1;
    while (options->load.devices && cld_device_at(client, (int32_t)count)) count++;
    cld_job **jobs = allocate(count, sizeof *jobs);
    for (size_t i = 0; i < count; i++)
        jobs[i] = cld_prepare(model->program, model->inputs, 0, &options->job);
    bool good = true, assumed = !options->inputs.count && !options->shapes.count;
    for (size_t i = 0; i < count; i++) {
        while (cld_wait(jobs[i], CLD_FOREVER) == CLD_INTERRUPTED) continue;
        if (good && !(assumed && cld_job_status(jobs[i]) == CLD_INVALID))
            good = model_await(jobs[i]);
        cld_job_free(jobs[i]);
    }
    free(jobs);
    return good;
}

bool command_load(cld_client *client, const struct options *options) {
    struct model model;
    bool loaded =
        model_init(&model, client, options) && warm_up(client, &model, options) &&
        await_and_free(cld_publish_program(model.program, options->name, options->access));
    model_deinit(&model);
    return loaded;
}

bool command_unload(cld_client *client, const struct options *options) {
    return await_and_free(cld_unpublish_of(client, options->owner, options->name));
}

static const char *access_name(const cld_name_info *entry) {
    return entry->access == CLD_ACCESS_WRITE  ? "write"
           : entry->access == CLD_ACCESS_READ ? "read"
                                              : "private";
}

static void add_entry(cJSON *object, const cld_name_info *entry) {
    ADD_STRING(object, entry, name);
    cJSON_AddStringToObject(object, "kind", *entry->digest ? "program" : "tensor");
    if (*entry->tenant) ADD_STRING(object, entry, tenant);
    else ADD_NUMBER(object, entry, uid);
    cJSON_AddStringToObject(object, "access", access_name(entry));
    ADD_NUMBER(object, entry, bytes);
    cJSON *devices = cJSON_AddArrayToObject(object, "devices");
    for (size_t i = 0; i < entry->device_count; i++)
        cJSON_AddItemToArray(devices, cJSON_CreateNumber(entry->devices[i]));
    if (*entry->digest) {
        ADD_STRING(object, entry, digest);
        return;
    }
    cJSON_AddStringToObject(object, "type", cld_type_name(entry->type));
    cJSON *shape = cJSON_AddArrayToObject(object, "shape");
    for (int32_t i = 0; i < entry->shape.rank; i++)
        cJSON_AddItemToArray(shape, cJSON_CreateNumber((double)entry->shape.dims[i]));
}

static bool is_remote(const struct options *options) {
    const char *socket = options->connect.socket ? options->connect.socket : getenv("CLD_SOCKET");
    return socket && strncasecmp(socket, "tls://", strlen("tls://")) == 0;
}

// A remote owner is shown by number: the daemon's machine has other user names, and --owner takes
// its numbers.
static void print_entry(const cld_name_info *entry, bool remote) {
    char owner[SHORT_TEXT], size[SHORT_TEXT];
    if (remote && !*entry->tenant) snprintf(owner, sizeof owner, "%u", entry->uid);
    else spell_owner(owner, entry->tenant, entry->uid);
    print_text("%-24s %-16s %-8s %10s  ", entry->name, owner, access_name(entry),
               spell_size(size, entry->bytes));
    if (*entry->digest) print_text("program %.12s", entry->digest);
    else print_type(entry->type, entry->shape, NULL);
    for (size_t i = 0; i < entry->device_count; i++)
        printf("%s%u", i ? "," : " on device ", entry->devices[i]);
    putchar('\n');
}

bool command_list(cld_client *client, const struct options *options) {
    cld_report *report = report_fetch(client);
    if (!report) return false;
    cJSON *list = options->json ? or_die(cJSON_CreateArray()) : NULL;
    if (!list) printf("%-24s %-16s %-8s %10s  WHAT\n", "NAME", "OWNER", "ACCESS", "SIZE");
    for (size_t i = 0; cld_report_name(report, i); i++) {
        if (list) add_entry(json_append_object(list), cld_report_name(report, i));
        else print_entry(cld_report_name(report, i), is_remote(options));
    }
    if (list) print_json(list);
    cld_report_free(report);
    return true;
}
