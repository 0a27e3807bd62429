// libcld against a daemon that the test plays itself, frame by frame. That reaches what a real one
// cannot be made to do on cue: keep a job waiting, stop reading, or come back with other devices.
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cld.h"
#include "cld.pb-c.h"
#include "proto/channel.h"
#include "proto/unpack.h"
#include "tests/support/check.h"

enum { PATIENCE_S = 120, MAX_DEVICES = 2 };

static char folder[32];
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int listener;
static struct channel peer;
static Cld__Request *request; // The latest that the client sent.
static cld_client *client;
static cld_tensor *tensor;

// The daemon's part

static void await_socket(short events) { poll(&(struct pollfd){peer.fd, events}, 1, -1); }

static void expect(Cld__Request__BodyCase body) {
    struct frame frame;
    while (channel_next(&peer, &frame) != CHANNEL_OK) {
        await_socket(POLLIN);
        assert_int_not_equal(channel_fill(&peer), CHANNEL_CLOSED);
    }
    message_free(request);
    request = message_unpack(&cld__request__descriptor, frame.bytes, frame.size);
    frame_close_fds(&frame);
    assert_int_equal(request->body_case, body);
}

static void send_reply(const Cld__Reply *whole, int fd) {
    assert_true(channel_queue(&peer, &whole->base, &fd, fd >= 0));
    while (channel_flush(&peer) == CHANNEL_AGAIN) await_socket(POLLOUT);
}

static void reply_to(uint64_t request_id, Cld__Reply__BodyCase body, void *message) {
    Cld__Reply whole = CLD__REPLY__INIT;
    whole.request_id = request_id;
    whole.body_case = body;
    whole.welcome = message; // The bodies share one union.
    send_reply(&whole, -1);
}

// Names no request, as the first release of the daemon does not.
static void reply(Cld__Reply__BodyCase body, void *message) { reply_to(0, body, message); }

static uint32_t expect_job(void) {
    expect(CLD__REQUEST__BODY_SUBMIT);
    return request->submit->handle;
}

static void complete_with_text(uint32_t handle, const char *text) {
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = handle;
    completion.text = (char *)text;
    reply(CLD__REPLY__BODY_COMPLETION, &completion);
}

static void complete(uint32_t handle) { complete_with_text(handle, ""); }

// `names` ends with NULL.
static void welcome(const char *const *names) {
    static uint32_t instance;
    channel_deinit(&peer);
    channel_init(&peer, accept(listener, NULL, NULL));
    expect(CLD__REQUEST__BODY_HELLO);
    Cld__Device devices[MAX_DEVICES], *list[MAX_DEVICES];
    Cld__Welcome message = CLD__WELCOME__INIT;
    for (size_t i = 0; names[i]; i++, message.n_devices++) {
        cld__device__init(list[i] = &devices[i]);
        devices[i].name = (char *)names[i];
    }
    instance++;
    message.version = PROTOCOL_VERSION;
    message.instance = (ProtobufCBinaryData){sizeof instance, (uint8_t *)&instance};
    message.devices = list;
    reply(CLD__REPLY__BODY_WELCOME, &message);
}

#define WELCOME(...) welcome((const char *const[]){__VA_ARGS__, NULL})

static uint32_t accept_load(void) {
    expect(CLD__REQUEST__BODY_LOAD);
    Cld__Loaded loaded = CLD__LOADED__INIT;
    loaded.handle = request->load->handle;
    reply(CLD__REPLY__BODY_LOADED, &loaded);
    return request->load->device;
}

// The client's part. Calls that block run on threads, while the test answers them.

static pthread_t start(void *(*call)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, call, argument), 0);
    return thread;
}

static void *finish(pthread_t thread) {
    void *result;
    pthread_join(thread, &result);
    return result;
}

static void *call_connect(void *unused) {
    (void)unused;
    return cld_connect(CLD_CONNECT_OPTIONS(.socket = address.sun_path));
}

static void *call_load(void *device) {
    cld_graph *graph = cld_graph_new(client);
    cld_program *program = cld_load(graph, CLD_LOAD_OPTIONS(.device = device));
    cld_graph_free(graph);
    return program;
}

static void *call_submit(void *program) { return cld_submit(program, CLD_NOTHING); }

struct waiting {
    cld_job *job;
    uint32_t handle;
    pthread_t thread;
    atomic_int status;
};

static void *call_wait(void *argument) {
    struct waiting *waiting = argument;
    waiting->status = cld_wait(waiting->job, CLD_FOREVER);
    return NULL;
}

static void start_waiting(struct waiting *waiting) {
    waiting->job = cld_read(tensor, NULL, NULL);
    waiting->handle = expect_job();
    waiting->status = CLD_PENDING;
    waiting->thread = start(call_wait, waiting);
}

static void expect_outcome(struct waiting *waiting, cld_status status) {
    finish(waiting->thread);
    assert_int_equal(waiting->status, status);
}

static int set_up(void **state) {
    (void)state;
    alarm(PATIENCE_S);
    snprintf(folder, sizeof folder, "/tmp/cld-test-XXXXXX");
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", mkdtemp(folder));
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    channel_init(&peer, -1);
    pthread_t connecting = start(call_connect, NULL);
    WELCOME("Fast", "Slow");
    client = finish(connecting);
    tensor = cld_tensor_new(client, CLD_U8, CLD_SHAPE(4), NULL);
    expect(CLD__REQUEST__BODY_NEW_TENSOR);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    channel_deinit(&peer);
    cld_tensor_free(tensor);
    cld_client_free(client);
    close(listener);
    unlink(address.sun_path);
    return rmdir(folder);
}

static bool is_readable(int fd) { return poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1; }

TEST(a_job_costs_one_frame_and_its_handle_waits_for_the_completion) {
    cld_job_free(cld_read(tensor, NULL, NULL));
    uint32_t abandoned = expect_job();
    cld_job *job = cld_read(tensor, NULL, NULL);
    uint32_t handle = expect_job();
    assert_int_not_equal(handle, abandoned);
    complete(handle);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    cld_job_free(job);
    assert_false(is_readable(peer.fd));

    cld_job_free(cld_read(tensor, NULL, NULL));
    assert_int_equal(expect_job(), handle);
    assert_int_equal(request->n_release, 1);
    assert_int_equal(request->release[0], handle);
}

TEST(freeing_a_tensor_is_sent_at_once) {
    uint32_t handle = request->new_tensor->handle;
    cld_tensor_free(tensor);
    tensor = NULL;
    expect(CLD__REQUEST__BODY__NOT_SET);
    assert_int_equal(request->release[0], handle);
}

TEST(waits_time_out) {
    cld_job *job = cld_read(tensor, NULL, NULL);
    assert_int_equal(cld_wait(job, 0), CLD_PENDING);
    assert_int_equal(cld_wait(job, 5), CLD_PENDING);
    assert_null(cld_next(client, 5));
    assert_int_equal(cld_job_status(job), CLD_PENDING);
    assert_null(cld_job_output(job, NULL));
    uint32_t handle = expect_job();
    cld_cancel(job);
    expect(CLD__REQUEST__BODY_CANCEL);
    assert_int_equal(request->cancel->job, handle);
    complete(handle);
    assert_int_equal(cld_wait(job, INT64_MAX), CLD_OK);
    cld_job_free(job);
}

static void ignore_signal(int number) { (void)number; }

TEST(a_signal_interrupts_any_waiting_thread_and_the_others_go_on) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART},
              NULL);
    struct waiting threads[4];
    for (size_t i = 0; i < 4; i++) start_waiting(&threads[i]);
    for (size_t i = 3; i > 0; i--) {
        for (; threads[i].status == CLD_PENDING; usleep(1000))
            pthread_kill(threads[i].thread, SIGUSR1);
        expect_outcome(&threads[i], CLD_INTERRUPTED);
    }
    complete(threads[0].handle);
    expect_outcome(&threads[0], CLD_OK);
    for (size_t i = 0; i < 4; i++) cld_job_free(threads[i].job);
}

TEST(reading_passes_from_thread_to_thread) {
    struct waiting threads[8];
    for (size_t i = 0; i < 8; i++) start_waiting(&threads[i]);
    for (size_t i = 0; i < 8; i++) {
        struct waiting *next = &threads[i * 3 % 8];
        complete(next->handle);
        expect_outcome(next, CLD_OK);
        cld_job_free(next->job);
    }
}

TEST(losing_the_daemon_wakes_every_thread) {
    struct waiting threads[3];
    for (size_t i = 0; i < 3; i++) start_waiting(&threads[i]);
    Cld__Goodbye goodbye = CLD__GOODBYE__INIT;
    goodbye.message = "closing time";
    reply(CLD__REPLY__BODY_GOODBYE, &goodbye);
    for (size_t i = 0; i < 3; i++) {
        expect_outcome(&threads[i], CLD_DISCONNECTED);
        assert_contains(cld_job_error(threads[i].job), "closing time");
        cld_job_free(threads[i].job);
    }
    assert_int_equal(cld_tensor_status(tensor), CLD_DISCONNECTED);
}

TEST(a_reply_that_was_not_asked_for_ends_the_connection) {
    cld_job *job = cld_read(tensor, NULL, NULL);
    complete(expect_job() + 1);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_DISCONNECTED);
    assert_contains(cld_job_error(job), "not asked for");
    cld_job_free(job);
}

static void *call_unpublish(void *name) { return cld_unpublish(client, name); }

static void *call_report(void *unused) {
    (void)unused;
    return cld_report_new(client);
}

static uint64_t expect_id(Cld__Request__BodyCase body) {
    expect(body);
    return request->id;
}

static void refuse(uint64_t request_id, const char *message) {
    Cld__Outcome outcome = CLD__OUTCOME__INIT;
    outcome.status = CLD__STATUS__STATUS_UNSUPPORTED;
    outcome.message = (char *)message;
    reply_to(request_id, CLD__REPLY__BODY_OUTCOME, &outcome);
}

static void expect_job_error(pthread_t thread, const char *part) {
    cld_job *job = finish(thread);
    assert_contains(cld_job_error(job), part);
    cld_job_free(job);
}

TEST(answers_are_matched_by_the_request_that_they_name) {
    pthread_t first = start(call_unpublish, "first");
    uint64_t first_id = expect_id(CLD__REQUEST__BODY_UNPUBLISH);
    pthread_t second = start(call_unpublish, "second");
    uint64_t second_id = expect_id(CLD__REQUEST__BODY_UNPUBLISH);
    pthread_t third = start(call_report, NULL);
    Cld__Report answer = {PROTOBUF_C_MESSAGE_INIT(&cld__report__descriptor), .pid = 7, .feed = ""};
    reply_to(expect_id(CLD__REQUEST__BODY_QUERY), CLD__REPLY__BODY_REPORT, &answer);
    cld_report *report = finish(third);
    assert_int_equal(cld_report_daemon(report)->pid, 7);
    cld_report_free(report);
    refuse(second_id, "about the second");
    expect_job_error(second, "about the second");
    refuse(first_id, "about the first");
    expect_job_error(first, "about the first");
}

TEST(answers_that_name_no_request_are_taken_in_order) {
    pthread_t first = start(call_unpublish, "first");
    expect(CLD__REQUEST__BODY_UNPUBLISH);
    pthread_t second = start(call_unpublish, "second");
    expect(CLD__REQUEST__BODY_UNPUBLISH);
    refuse(0, "about the first");
    refuse(0, "about the second");
    expect_job_error(first, "about the first");
    expect_job_error(second, "about the second");
}

TEST(an_answer_to_another_request_ends_the_connection) {
    pthread_t asking = start(call_unpublish, "name");
    refuse(expect_id(CLD__REQUEST__BODY_UNPUBLISH) + 1, "about something else");
    expect_job_error(asking, "not asked for");
}

TEST(a_refused_query_fails_alone) {
    pthread_t asking = start(call_report, NULL);
    refuse(expect_id(CLD__REQUEST__BODY_QUERY), "no such field");
    cld_report *report = finish(asking);
    assert_int_equal(cld_report_status(report), CLD_UNSUPPORTED);
    assert_string_equal(cld_report_error(report), "no such field");
    cld_report_free(report);
    assert_int_equal(cld_tensor_status(tensor), CLD_OK);
}

TEST(what_only_a_newer_daemon_sends_is_skipped) {
    ProtobufCMessageUnknownField field = {127, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, 1,
                                          (uint8_t[]){0}};
    size_t descriptors = count_descriptors();
    cld_job *job = cld_read(tensor, NULL, NULL);
    Cld__Completion completion = CLD__COMPLETION__INIT;
    completion.handle = expect_job();
    Cld__Reply whole = CLD__REPLY__INIT;
    whole.request_id = request->id;
    whole.base.n_unknown_fields = completion.base.n_unknown_fields = 1;
    whole.base.unknown_fields = completion.base.unknown_fields = &field;
    send_reply(&whole, listener);
    assert_int_equal(cld_wait(job, 0), CLD_PENDING);

    completion.status = (Cld__Status)42;
    completion.message = "a new kind of failure";
    whole.body_case = CLD__REPLY__BODY_COMPLETION;
    whole.completion = &completion;
    send_reply(&whole, -1);
    assert_int_equal(cld_wait(job, CLD_FOREVER), 42);
    assert_string_equal(cld_job_error(job), completion.message);
    cld_job_free(job);
    assert_int_equal(cld_tensor_status(tensor), CLD_OK);
    assert_int_equal(count_descriptors(), descriptors);
}

TEST(a_daemon_that_would_ignore_an_owner_is_not_sent_one) {
    cld_job *job = cld_unpublish_of(client, "7", "name");
    cld_program *program = cld_open_program_of(client, "7", "name");
    cld_tensor *opened = cld_open_tensor_of(client, "7", "name");
    assert_contains(cld_job_error(job), "too old to be given the owner");
    assert_int_equal(cld_program_status(program), CLD_UNSUPPORTED);
    assert_int_equal(cld_tensor_status(opened), CLD_UNSUPPORTED);
    cld_job_free(job);
    cld_program_free(program);
    cld_tensor_free(opened);
    assert_false(is_readable(peer.fd));
}

enum { FLOOD_JOBS = 200, FLOOD_TEXT = 4 << 20 };

static void *flood(void *unused) {
    static const char bytes[INLINE_DATA_LIMIT];
    for (size_t i = 0; i < FLOOD_JOBS; i++)
        cld_job_free(cld_write(tensor, CLD_HOST(CLD_U8, CLD_SHAPE(sizeof bytes), bytes), NULL));
    return unused;
}

TEST(a_blocked_send_keeps_reading) {
    pthread_t sender = start(flood, NULL);
    char *text = calloc(FLOOD_TEXT + 1, 1);
    memset(text, 'x', FLOOD_TEXT);
    // Sending this reply blocks until the client reads it, and meanwhile the test reads nothing.
    complete_with_text(expect_job(), text);
    for (size_t i = 1; i < FLOOD_JOBS; i++) expect_job();
    finish(sender);
    free(text);
}

TEST(a_large_input_reuses_its_buffer) {
    static const char bytes[INLINE_DATA_LIMIT + 1];
    for (size_t i = 0; i < 3; i++) {
        cld_job *job = cld_write(tensor, CLD_HOST(CLD_U8, CLD_SHAPE(sizeof bytes), bytes), NULL);
        if (i == 0) expect(CLD__REQUEST__BODY_SHARE);
        complete(expect_job());
        assert_int_equal(request->submit->copy->source->region->size, sizeof bytes);
        assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
        cld_job_free(job);
    }
}

TEST(the_descriptor_is_readable_only_while_there_is_news) {
    int fd = cld_fd(client);
    cld_job *first = cld_read(tensor, NULL, NULL), *second = cld_read(tensor, NULL, NULL);
    cld_job_free(cld_read(tensor, NULL, NULL));
    assert_false(is_readable(fd));
    complete(expect_job());
    complete(expect_job());
    assert_true(is_readable(fd));
    assert_ptr_equal(cld_next(client, 0), first);
    assert_true(is_readable(fd)); // Though the socket has been emptied.
    assert_ptr_equal(cld_next(client, 0), second);
    assert_false(is_readable(fd));
    complete(expect_job());
    assert_null(cld_next(client, CLD_FOREVER));
    assert_false(is_readable(fd));
    channel_deinit(&peer);
    assert_null(cld_next(client, CLD_FOREVER));
    assert_false(is_readable(fd));
    cld_job_free(first);
    cld_job_free(second);
}

static cld_program *load_on(const char *device, uint32_t index) {
    pthread_t loading = start(call_load, (void *)device);
    assert_int_equal(accept_load(), index);
    return finish(loading);
}

TEST(a_daemon_that_would_ignore_a_pass_is_not_sent_one) {
    cld_program *program = load_on(NULL, 0);
    cld_job *job = cld_explain_after(program, CLD_NOTHING, "fuse", 0, NULL);
    assert_contains(cld_job_error(job), "too old to be given a compiler pass");
    cld_job_free(job);
    cld_program_free(program);
}

static pthread_t submit_after_restart(cld_program *program) {
    channel_deinit(&peer);
    return start(call_submit, program);
}

TEST(a_program_follows_its_device_to_a_new_index) {
    int fd = cld_fd(client);
    cld_program *program = load_on("1", 1);
    const cld_device *before = cld_program_device(program);
    pthread_t submitting = submit_after_restart(program);
    WELCOME("Slow", "Fast");
    assert_int_equal(accept_load(), 0);
    complete(expect_job());
    cld_job *job = finish(submitting);
    assert_true(is_readable(fd));
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    assert_string_equal(before->name, cld_program_device(program)->name);
    assert_string_equal(cld_device_find(client, NULL)->name, "Fast");
    assert_string_equal(cld_client_warning(client), "");
    cld_job_free(job);
    cld_program_free(program);
}

TEST(another_device_stands_in_with_a_warning_and_never_for_a_chosen_one) {
    cld_program *chosen = load_on("fast", 0), *indifferent = load_on(NULL, 0);
    pthread_t submitting = submit_after_restart(indifferent);
    WELCOME("Slow");
    accept_load();
    cld_job_free(finish(submitting));
    assert_contains(cld_client_warning(client), "no longer has Fast; using Slow");
    cld_job *job = call_submit(chosen);
    assert_int_equal(cld_job_status(job), CLD_UNSUPPORTED);
    assert_contains(cld_job_error(job), "no longer has Fast");
    cld_job_free(job);
    cld_program_free(chosen);
    cld_program_free(indifferent);
}

TEST(a_daemon_without_devices_says_what_to_install) {
    channel_deinit(&peer);
    pthread_t loading = start(call_load, NULL);
    WELCOME(NULL);
    cld_program *program = finish(loading);
    assert_int_equal(cld_client_status(client), CLD_OK);
    assert_contains(cld_program_error(program), "no OpenCL device");
    cld_program_free(program);
}

int main(void) {
    unsetenv("CLD_DEVICE");
    return run_tests_between(set_up, tear_down);
}
