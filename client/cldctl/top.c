// cldctl top: what each client has used between two reports.
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"
#include "client/cldctl/report.h"

struct interval {
    const cld_report *before, *after;
    double seconds;
};

struct row {
    const cld_client_info *client;
    double device_share, jobs_per_s;
};

// A counter's growth per second. A counter that has shrunk started again from 0, with a new worker.
static double rate(const struct interval *interval, uint64_t before, uint64_t after) {
    return (double)(after >= before ? after - before : after) / interval->seconds;
}

static int busiest_first(const void *left, const void *right) {
    const struct row *a = left, *b = right;
    if (a->device_share != b->device_share) return a->device_share < b->device_share ? 1 : -1;
    return a->client->id < b->client->id ? -1 : 1;
}

// Both reports list their clients in the order of their ids.
static struct row *make_rows(const struct interval *interval, size_t *count) {
    static const cld_client_info newcomer;
    for (*count = 0; cld_report_client(interval->after, *count);) ++*count;
    struct row *rows = allocate(*count, sizeof *rows);
    for (size_t i = 0, at = 0; i < *count; i++) {
        const cld_client_info *now = cld_report_client(interval->after, i), *then;
        while ((then = cld_report_client(interval->before, at)) && then->id < now->id) at++;
        if (!then || then->id != now->id) then = &newcomer;
        rows[i] = (struct row){now, rate(interval, then->device_ns, now->device_ns) * 1e-9,
                               rate(interval, then->completed, now->completed)};
    }
    qsort(rows, *count, sizeof *rows, busiest_first);
    return rows;
}

static void print_as_json(const struct row *rows, size_t count) {
    cJSON *list = or_die(cJSON_CreateArray());
    for (const struct row *row = rows; row < rows + count; row++) {
        cJSON *object = json_append_object(list);
        ADD_NUMBER(object, row->client, id);
        ADD_NUMBER(object, row->client, pid);
        ADD_NUMBER(object, row->client, uid);
        ADD_STRING(object, row->client, tenant);
        ADD_STRING(object, row->client, label);
        ADD_NUMBER(object, row, device_share);
        ADD_NUMBER(object, row, jobs_per_s);
        ADD_NUMBER(object, row->client, jobs);
        ADD_NUMBER(object, row->client, device_memory);
    }
    char *line = or_die(cJSON_PrintUnformatted(list));
    puts(line);
    free(line);
    cJSON_Delete(list);
}

// Returns the number of lines printed.
static size_t print_devices(cld_client *client, const struct interval *interval) {
    size_t count = 0;
    for (const cld_worker_info *now; (now = cld_report_worker(interval->after, count)); count++) {
        const cld_worker_info *then = cld_report_worker(interval->before, count);
        const cld_device *device = cld_device_at(client, now->device);
        char used[SHORT_TEXT], all[SHORT_TEXT];
        print_text("%d: %s, %s", now->device, device ? device->name : "?", now->state);
        if (then && device && cld_report_daemon(interval->after)->administrator)
            printf(", %.0f%% busy, %.0f jobs/s, %s of %s",
                   MIN(rate(interval, then->device_ns, now->device_ns) * 1e-7, 100),
                   rate(interval, then->jobs, now->jobs), spell_size(used, now->memory),
                   spell_size(all, device->memory));
        putchar('\n');
    }
    return count;
}

static void print_as_table(cld_client *client, const struct interval *interval,
                           const struct row *rows, size_t count) {
    enum { OTHER_LINES = 3 };
    struct winsize screen;
    bool on_screen = ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0 && screen.ws_row;
    if (on_screen) fputs("\033[H\033[J", stdout);
    size_t taken = print_devices(client, interval) + OTHER_LINES;
    if (on_screen) count = MIN(count, screen.ws_row - MIN(taken, screen.ws_row));
    puts("\n  CLIENT      PID OWNER            WEIGHT DEVICE   JOBS/S QUEUED     MEMORY LABEL");
    for (const struct row *row = rows; row < rows + count; row++) {
        const cld_client_info *peer = row->client;
        char owner[SHORT_TEXT], size[SHORT_TEXT];
        print_text("%8" PRIu64 " %8u %-16s %6" PRIu64 " %5.1f%% %8.1f %6u %10s %s", peer->id,
                   peer->pid, spell_owner(owner, peer->tenant, peer->uid), peer->weight,
                   100 * row->device_share, row->jobs_per_s, peer->jobs,
                   spell_size(size, peer->device_memory), peer->label);
        putchar('\n');
    }
}

static void show(cld_client *client, const cld_report *before, const cld_report *after, bool json) {
    const cld_daemon_info *then = cld_report_daemon(before), *now = cld_report_daemon(after);
    bool restarted = now->pid != then->pid || now->uptime_ms < then->uptime_ms;
    uint64_t milliseconds = now->uptime_ms - (restarted ? 0 : then->uptime_ms);
    struct interval interval = {restarted ? NULL : before, after,
                                (double)MAX(milliseconds, 1) * 1e-3};
    size_t count;
    struct row *rows = make_rows(&interval, &count);
    if (json) print_as_json(rows, count);
    else print_as_table(client, &interval, rows, count);
    free(rows);
}

bool command_top(cld_client *client, const struct options *options) {
    double seconds = options->seconds ? options->seconds : 1;
    struct timespec pause = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    cld_report *before = report_fetch(client);
    for (size_t shown = 0;
         before && (!options->count || shown < options->count) && fflush(stdout) == 0; shown++) {
        nanosleep(&pause, NULL);
        cld_report *after = report_fetch(client);
        if (after) show(client, before, after, options->json);
        cld_report_free(before);
        before = after;
    }
    bool succeeded = before;
    cld_report_free(before);
    return succeeded;
}
