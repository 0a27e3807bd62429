#include "daemon/server/io/event_feed.h"

#include <cjson/cJSON.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/base/allocate.h"
#include "daemon/base/log.h"
#include "daemon/base/text.h"
#include "daemon/server/io/child_roles.h"
#include "worker.pb-c.h"

#define SCHEME "ipc://"

enum { RESTART_MS = 1000, STOP_GRACE_MS = 2000, MAX_BACKLOG = 256 << 10 };

static void start_process(struct event_feed *feed);

static void close_link(struct event_feed *feed) {
    endpoint_free(feed->link);
    feed->link = NULL;
}

static void on_frame(void *owner, struct frame *frame) { (void)owner, (void)frame; }

static void on_ended(void *owner, const char *problem) {
    (void)problem;
    close_link(owner);
}

static void on_restart(uv_timer_t *timer) { start_process(timer->data); }

static void on_process_exit(void *owner, const char *how) {
    struct event_feed *feed = owner;
    feed->child = NULL;
    close_link(feed);
    if (feed->stopped) return;
    log_warning("the event feed %s, and is started again", how);
    uv_timer_start(&feed->restart, on_restart, RESTART_MS, 0);
}

static void start_process(struct event_feed *feed) {
    static const struct endpoint_handlers handlers = {.frame = on_frame, .ended = on_ended};
    struct error error = {0};
    struct arena arena = {0};
    feed->link = endpoint_new(feed->restart.loop, &handlers, feed);
    feed->child = child_start(feed->restart.loop, feed_command(&arena, feed->address), feed->link,
                              on_process_exit, feed, &error);
    arena_deinit(&arena);
    if (!feed->child) on_process_exit(feed, error.message);
}

// The address is absolute, since the monitors that are told it have other working folders.
void feed_start(struct event_feed *feed, uv_loop_t *loop, const char *socket) {
    char *path = realpath(socket, NULL);
    struct text address = {0};
    text_add(&address, SCHEME "%s.events", path ? path : socket);
    free(path);
    if (address.length - strlen(SCHEME) >= sizeof((struct sockaddr_un){0}.sun_path)) {
        log_warning("there is no event feed, because the socket's path is too long");
        text_deinit(&address);
        return;
    }
    feed->address = address.characters;
    uv_timer_init(loop, &feed->restart);
    feed->restart.data = feed;
    start_process(feed);
}

void feed_stop(struct event_feed *feed) {
    if (!feed->address) return;
    feed->stopped = true;
    close_link(feed);
    child_set_deadline(feed->child, STOP_GRACE_MS);
    uv_close((uv_handle_t *)&feed->restart, NULL);
    unlink(feed->address + strlen(SCHEME));
    free(feed->address);
    feed->address = NULL;
}

const char *status_word(cld_status status) {
    const ProtobufCEnumValue *value =
        protobuf_c_enum_descriptor_get_value(&cld__status__descriptor, status);
    return value ? value->name + strlen("STATUS_") : "UNKNOWN";
}

static void add_field(cJSON *json, const struct event_field *field) {
    cJSON *item = field->text ? cJSON_AddStringToObject(json, field->name, field->text)
                              : cJSON_AddNumberToObject(json, field->name, (double)field->number);
    if (item && field->text) sanitize_line(item->valuestring);
}

// The event's kind comes first, since subscribers filter by prefix.
void feed_publish(struct event_feed *feed, const char *kind, const struct event_field *fields) {
    feed->latest++;
    if (!feed->link || endpoint_backlog(feed->link) > MAX_BACKLOG) return;
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    cJSON *json = cJSON_CreateObject();
    add_field(json, &(struct event_field){"event", kind});
    add_field(json, &(struct event_field){"number", .number = feed->latest});
    add_field(json,
              &(struct event_field){"time_ms", .number = now.tv_sec * 1000 + now.tv_usec / 1000});
    for (; fields->name; fields++) add_field(json, fields);
    Cld__Event event = CLD__EVENT__INIT;
    event.json = cJSON_PrintUnformatted(json);
    if (event.json) endpoint_send(feed->link, &event.base, NULL, 0);
    free(event.json);
    cJSON_Delete(json);
}
