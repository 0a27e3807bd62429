// cldctl profile: the device's time for each kernel of one warm run.
#include <string.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/model.h"
#include "client/cldctl/print.h"

enum { RUNS = 7 };

static double microseconds(uint64_t from_ns, uint64_t to_ns) {
    return (double)(to_ns - from_ns) / 1e3;
}

static double duration(const cld_launch *launch) {
    return microseconds(launch->start_ns, launch->end_ns);
}

// Microseconds from the start of the first kernel to the end of the last.
static double span(cld_job *job) {
    const cld_launch *first = cld_job_launch(job, 0), *last = first;
    for (size_t i = 0; cld_job_launch(job, i); i++) last = cld_job_launch(job, i);
    return first ? microseconds(first->start_ns, last->end_ns) : 0;
}

// The quickest of a few runs, or NULL after printing an error.
static cld_job *profiled_run(const struct model *model, cld_job_options options) {
    cld_job *best = NULL;
    options.profile = true;
    for (int run = 0; run < RUNS; run++) {
        cld_job *job = cld_submit_with(model->program, model->inputs, CLD_NOTHING, &options);
        bool succeeded = model_await(job), better = succeeded && (!best || span(job) < span(best));
        cld_job_free(better ? best : job);
        if (better) best = job;
        if (succeeded) continue;
        cld_job_free(best);
        return NULL;
    }
    return best;
}

static void print_rates(const char *kind, double time, double flops, double bytes) {
    print_text("%-16s %10.1f %10.1f %8.1f", kind, time, time > 0 ? flops / time / 1e3 : 0,
               time > 0 ? bytes / time / 1e3 : 0);
}

static void print_kind(cld_job *job, size_t first) {
    const char *kind = cld_job_launch(job, first)->kind;
    double time = 0, flops = 0, bytes = 0;
    size_t count = 0;
    const cld_launch *launch;
    for (size_t i = 0; (launch = cld_job_launch(job, i)); i++) {
        if (strcmp(launch->kind, kind) != 0) continue;
        if (i < first) return;
        count++;
        time += duration(launch);
        flops += launch->flops;
        bytes += launch->bytes;
    }
    print_rates(kind, time, flops, bytes);
    print_lines("  %zu in all\n", count);
}

static void print_table(cld_job *job) {
    print_lines("%-16s %10s %10s %8s  %s\n", "kernel", "time, us", "GFLOP/s", "GB/s", "operator");
    double busy = 0;
    size_t count = 0;
    for (const cld_launch *launch; (launch = cld_job_launch(job, count)); count++) {
        print_rates(launch->kind, duration(launch), launch->flops, launch->bytes);
        print_text("  %s", launch->label);
        print_lines("\n");
        busy += duration(launch);
    }
    print_lines("\n");
    for (size_t i = 0; i < count; i++) print_kind(job, i);
    print_lines(
        "\n%zu launches: %.1f us busy within %.1f us, and %.1f us in the worker\n", count, busy,
        span(job),
        microseconds(cld_job_time(job, CLD_TIME_QUEUED), cld_job_time(job, CLD_TIME_ENDED)));
}

// The Trace Event format, which Perfetto opens.
static void print_trace(cld_job *job) {
    cJSON *json = or_die(cJSON_CreateObject());
    cJSON *events = or_die(cJSON_AddArrayToObject(json, "traceEvents"));
    const cld_launch *launch;
    for (size_t i = 0; (launch = cld_job_launch(job, i)); i++) {
        cJSON *event = json_append_object(events);
        cJSON_AddStringToObject(event, "name", launch->label);
        cJSON_AddStringToObject(event, "cat", launch->kind);
        cJSON_AddStringToObject(event, "ph", "X");
        cJSON_AddNumberToObject(event, "pid", 1);
        cJSON_AddNumberToObject(event, "tid", 1);
        cJSON_AddNumberToObject(event, "ts",
                                microseconds(cld_job_launch(job, 0)->start_ns, launch->start_ns));
        cJSON_AddNumberToObject(event, "dur", duration(launch));
        cJSON *details = or_die(cJSON_AddObjectToObject(event, "args"));
        cJSON_AddNumberToObject(details, "flops", launch->flops);
        cJSON_AddNumberToObject(details, "bytes", launch->bytes);
    }
    print_json(json);
}

bool command_profile(cld_client *client, const struct options *options) {
    struct model model;
    cld_job *job = model_init(&model, client, options) ? profiled_run(&model, options->job) : NULL;
    bool profiled = job;
    if (job) (options->json ? print_trace : print_table)(job);
    cld_job_free(job);
    model_deinit(&model);
    return profiled;
}
