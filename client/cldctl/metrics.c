// cldctl metrics: a report in Prometheus's text format, printed once or served by HTTP.
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"
#include "client/cldctl/report.h"

// A 64-bit field of a report's structure.
struct metric {
    const char *name, *help;
    size_t offset;
    double unit;
};

#define WORKER(field) offsetof(cld_worker_info, field)
#define ACCOUNT(field) offsetof(cld_account_info, field)

static const struct metric worker_metrics[] = {
    {"device_seconds_total", "Time for which the device has had work.", WORKER(device_ns), 1e-9},
    {"jobs_total", "Jobs that have ended.", WORKER(jobs), 1},
    {"batches_total", "Batches that have run.", WORKER(batches), 1},
    {"batched_jobs_total", "Jobs that ran in batches.", WORKER(batched_jobs), 1},
    {"compilations_total", "Kernels built from source.", WORKER(compilations), 1},
    {"evictions_total", "Times that a program gave up its device memory.", WORKER(evictions), 1},
    {"queued_jobs", "Jobs that have not ended.", WORKER(queued), 1},
    {"memory_bytes", "Device memory in use.", WORKER(memory), 1},
    {"programs", "Programs that are held.", WORKER(programs), 1},
    {"idle_programs", "Programs that are only kept warm.", WORKER(idle_programs), 1},
    {"tensors", "Resident tensors.", WORKER(tensors), 1},
    {0},
};

static const struct metric account_metrics[] = {
    {"account_device_seconds_total", "Device time of a user or tenant.", ACCOUNT(device_ns), 1e-9},
    {"account_jobs_total", "Its jobs that have ended.", ACCOUNT(completed), 1},
    {"account_failed_jobs_total", "Those among them that did not succeed.", ACCOUNT(failed), 1},
    {0},
};

static double value_of(const struct metric *metric, const void *info) {
    return (double)*(const uint64_t *)((const char *)info + metric->offset) * metric->unit;
}

static void write_heading(FILE *out, const char *name, const char *help) {
    fprintf(out, "# HELP cld_%s %s\n# TYPE cld_%s %s\n", name, help, name,
            strstr(name, "_total") ? "counter" : "gauge");
}

static void write_label(FILE *out, const char *name, const char *text) {
    fprintf(out, "%s=\"", name);
    for (; *text; text++) {
        if (strchr("\\\"\n", *text)) fputc('\\', out);
        fputc(*text == '\n' ? 'n' : *text, out);
    }
    fputc('"', out);
}

static void write_workers(FILE *out, const cld_report *report) {
    const cld_worker_info *worker;
    write_heading(out, "worker_ready", "Whether the device's worker is ready.");
    for (size_t i = 0; (worker = cld_report_worker(report, i)); i++)
        fprintf(out, "cld_worker_ready{device=\"%d\"} %d\n", worker->device,
                strcmp(worker->state, "ready") == 0);
    write_heading(out, "worker_restarts_total", "Times that the device's worker was replaced.");
    for (size_t i = 0; (worker = cld_report_worker(report, i)); i++)
        fprintf(out, "cld_worker_restarts_total{device=\"%d\"} %u\n", worker->device,
                worker->restarts);
    if (!cld_report_daemon(report)->administrator) return;
    for (const struct metric *metric = worker_metrics; metric->name; metric++) {
        write_heading(out, metric->name, metric->help);
        for (size_t i = 0; (worker = cld_report_worker(report, i)); i++)
            fprintf(out, "cld_%s{device=\"%d\"} %.15g\n", metric->name, worker->device,
                    value_of(metric, worker));
    }
}

// Writes a metric's name and the account's label, and leaves the braces open for more labels.
static void start_account_line(FILE *out, const char *name, const cld_account_info *account) {
    char owner[SHORT_TEXT];
    fprintf(out, "cld_%s{", name);
    if (*account->tenant) write_label(out, "tenant", account->tenant);
    else write_label(out, "user", spell_owner(owner, "", account->uid));
}

static void write_quotas(FILE *out, const cld_report *report, bool limits) {
    const char *name = limits ? "quota_limit" : "quota_used";
    write_heading(out, name, limits ? "A quota, where one is set." : "What is in use of a quota.");
    const cld_account_info *account;
    for (size_t i = 0; (account = cld_report_account(report, i)); i++)
        for (const cld_quota *quota = account->quotas;
             quota < account->quotas + account->quota_count; quota++) {
            if (limits && quota->limit == CLD_UNLIMITED) continue;
            start_account_line(out, name, account);
            write_label(out, ",resource", quota->name);
            fprintf(out, "} %.15g\n", (double)(limits ? quota->limit : quota->used));
        }
}

static bool write_metrics(FILE *out, cld_client *client) {
    cld_report *report = report_fetch(client);
    if (!report) return false;
    write_workers(out, report);
    const cld_account_info *account;
    for (const struct metric *metric = account_metrics; metric->name; metric++) {
        write_heading(out, metric->name, metric->help);
        for (size_t i = 0; (account = cld_report_account(report, i)); i++) {
            start_account_line(out, metric->name, account);
            fprintf(out, "} %.15g\n", value_of(metric, account));
        }
    }
    write_quotas(out, report, false);
    write_quotas(out, report, true);
    cld_report_free(report);
    return true;
}

// HTTP

static void on_request(struct evhttp_request *request, void *client) {
    char *text;
    size_t size;
    FILE *out = or_die(open_memstream(&text, &size));
    bool written = write_metrics(out, client);
    fclose(out);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    evbuffer_add(evhttp_request_get_output_buffer(request), text, size);
    if (written) evhttp_send_reply(request, HTTP_OK, "OK", NULL);
    else evhttp_send_error(request, HTTP_SERVUNAVAIL, "The daemon does not answer");
    free(text);
}

static bool serve(cld_client *client, const char *place) {
    enum { MAX_REQUEST = 16 << 10, TIMEOUT_S = 30 };
    struct sockaddr_storage address;
    int size = sizeof address;
    if (evutil_parse_sockaddr_port(place, (struct sockaddr *)&address, &size) < 0 ||
        !((struct sockaddr_in *)&address)->sin_port)
        return complain("--listen takes an address and a port, such as 127.0.0.1:9464, not \"%s\"",
                        place);
    signal(SIGPIPE, SIG_IGN);
    struct event_base *loop = or_die(event_base_new());
    struct evhttp *server = or_die(evhttp_new(loop));
    evhttp_set_max_headers_size(server, MAX_REQUEST);
    evhttp_set_max_body_size(server, MAX_REQUEST);
    evhttp_set_timeout(server, TIMEOUT_S);
    evhttp_set_cb(server, "/metrics", on_request, client);
    struct evconnlistener *listener =
        evconnlistener_new_bind(loop, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE, -1,
                                (struct sockaddr *)&address, size);
    if (listener && evhttp_bind_listener(server, listener)) {
        complain("serving http://%s/metrics", place);
        event_base_dispatch(loop);
    }
    complain("cannot serve on %s: %m", place);
    evhttp_free(server);
    event_base_free(loop);
    return false;
}

bool command_metrics(cld_client *client, const struct options *options) {
    return options->listen ? serve(client, options->listen) : write_metrics(stdout, client);
}
