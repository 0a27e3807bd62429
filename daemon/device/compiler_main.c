// The main function of a compiler process: builds the programs that its worker sends.
// compiler_process.h has the protocol.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/device/build.h"
#include "daemon/device/compiler_process.h"
#include "daemon/device/device_internal.h"
#include "daemon/device/device_query.h"
#include "daemon/device/pocl.h"
#include "proto/channel.h"
#include "proto/unpack.h"

// Beside a kernel's thread, a compiler at this niceness gets a quarter of the processor.
enum { NICENESS = 5 };

bool is_compiler_command(int argc, char **argv) {
    return argc == 4 && strcmp(argv[1], COMPILER_FLAG) == 0;
}

// Gives way to jobs, both for processors and before the OOM killer.
static void lower_priority(void) {
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (!score) return;
    fputs("1000", score);
    fclose(score);
}

// Exits when the worker's end of the first socket closes. PR_SET_PDEATHSIG would not do: it fires
// when the worker's thread that started this process ends.
static void *exit_with_worker(void *unused) {
    (void)unused;
    while (poll(&(struct pollfd){COMPILER_FIRST_LINK_FD}, 1, -1) < 0) continue;
    _exit(EXIT_SUCCESS);
}

static void send_result(struct channel *link, const Cld__CompileResult *result) {
    if (!channel_queue(link, &result->base, NULL, 0)) _exit(EXIT_FAILURE);
    while (channel_flush(link) == CHANNEL_AGAIN) poll(&(struct pollfd){link->fd, POLLOUT}, 1, -1);
}

static void build_and_reply(struct device *device, struct channel *link,
                            const Cld__CompileOrder *order) {
    struct error error = {0};
    struct text binary = {0};
    if (order->binary.len) text_add_bytes(&binary, order->binary.data, order->binary.len);
    else binary = compile_to_binary(device, order->source, order->options, &error);
    if (order->load && binary.length) {
        cl_program program =
            build_binary(device, binary.characters, binary.length, order->options, &error);
        if (program) clReleaseProgram(program);
    }
    Cld__CompileResult result = CLD__COMPILE_RESULT__INIT;
    result.status = (Cld__Status)error.status;
    result.message = error.message;
    result.binary = (ProtobufCBinaryData){binary.length, (uint8_t *)binary.characters};
    send_result(link, &result);
    text_deinit(&binary);
}

struct build_thread {
    struct device *device;
    struct channel link;
};

static _Noreturn void *serve(void *argument) {
    struct build_thread *thread = argument;
    struct channel *link = &thread->link;
    send_result(link, &(Cld__CompileResult)CLD__COMPILE_RESULT__INIT);
    for (enum channel_result state = CHANNEL_OK; state == CHANNEL_OK || state == CHANNEL_AGAIN;) {
        struct frame frame;
        poll(&(struct pollfd){link->fd, POLLIN}, 1, -1);
        state = channel_fill(link);
        if (state != CHANNEL_OK || (state = channel_next(link, &frame)) != CHANNEL_OK) continue;
        Cld__CompileOrder *order =
            message_unpack_trusted(&cld__compile_order__descriptor, frame.bytes, frame.size);
        if (!order) break;
        build_and_reply(thread->device, link, order);
        message_free(order);
    }
    _exit(EXIT_SUCCESS);
}

static _Noreturn void give_up(const char *problem) {
    log_error("%s", problem);
    _exit(EXIT_FAILURE);
}

static void start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument)) give_up("cannot start a thread");
}

// Opens just enough of the device to build. The drivers' other variables are inherited from the
// worker.
static void open_device(struct device *device, const char *identity) {
    snprintf(device->scratch.path, sizeof device->scratch.path, "/proc/self/fd/%d",
             COMPILER_FOLDER_FD);
    setenv("POCL_CACHE_DIR", device->scratch.path, true);
    setenv("POCL_MAX_PTHREAD_COUNT", "1", true); // A compiler runs no kernel.
    start_thread(exit_with_worker, NULL);
    device->id = opencl_find_device(identity);
    if (device->id) device->context = clCreateContext(NULL, 1, &device->id, NULL, NULL, NULL);
    if (!device->context) give_up("cannot open the device");
    device->info.description = opencl_describe(&device->arena, device->id);
    device->is_pocl = pocl_detect(device->info.description);
}

void compiler_main(char **argv) {
    prctl(PR_SET_NAME, "cld-compiler");
    log_init("cld-compiler");
    lower_priority();
    struct device device = {.building = PTHREAD_MUTEX_INITIALIZER};
    struct build_thread threads[MOST_COMPILER_THREADS];
    size_t count = MIN(MAX(strtoul(argv[3], NULL, 10), 1), MOST_COMPILER_THREADS);
    for (size_t i = 0; i < count; i++) {
        threads[i].device = &device;
        channel_init(&threads[i].link, COMPILER_FIRST_LINK_FD + (int)i);
        threads[i].link.max_size = UINT32_MAX;
        fcntl(threads[i].link.fd, F_SETFD, FD_CLOEXEC); // Drivers run linkers.
    }
    open_device(&device, argv[2]);
    for (size_t i = 1; i < count; i++) start_thread(serve, &threads[i]);
    serve(threads);
}
