// The helper's side of compilers.h.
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
#include "daemon/device/compilers.h"
#include "daemon/device/opencl.h"
#include "daemon/device/pocl.h"
#include "proto/channel.h"
#include "proto/unpack.h"

// Beside a kernel's thread, a helper gets a quarter of the processor.
enum { NICENESS = 5 };

bool is_compiler_command(int argc, char **argv) {
    return argc == 4 && strcmp(argv[1], COMPILER_FLAG) == 0;
}

// Jobs go first, for processors and for memory.
static void give_way(void) {
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (!score) return;
    fputs("1000", score);
    fclose(score);
}

// A signal for a parent's death would come when the worker's thread that started this one ends.
static void *exit_with_worker(void *unused) {
    (void)unused;
    while (poll(&(struct pollfd){COMPILER_LINK}, 1, -1) < 0) continue;
    _exit(EXIT_SUCCESS);
}

static void answer(struct device *device, struct channel *link, const Cld__CompileOrder *order) {
    struct error error = {0};
    struct text binary = compile_to_binary(device, order->source, order->options, &error);
    Cld__CompileResult result = CLD__COMPILE_RESULT__INIT;
    result.status = (Cld__Status)error.status;
    result.message = error.message;
    result.binary = (ProtobufCBinaryData){binary.length, (uint8_t *)binary.characters};
    if (!channel_queue(link, &result.base, NULL, 0)) _exit(EXIT_FAILURE);
    text_deinit(&binary);
    while (channel_flush(link) == CHANNEL_AGAIN) poll(&(struct pollfd){link->fd, POLLOUT}, 1, -1);
}

static void serve(struct device *device) {
    struct channel link;
    channel_init(&link, COMPILER_LINK);
    link.max_size = UINT32_MAX;
    for (enum channel_result state = CHANNEL_OK; state == CHANNEL_OK || state == CHANNEL_AGAIN;) {
        struct frame frame;
        poll(&(struct pollfd){link.fd, POLLIN}, 1, -1);
        state = channel_fill(&link);
        if (state != CHANNEL_OK || (state = channel_next(&link, &frame)) != CHANNEL_OK) continue;
        Cld__CompileOrder *order = cld__compile_order__unpack(NULL, frame.size, frame.bytes);
        if (!order) break;
        answer(device, &link, order);
        message_free(order);
    }
}

void compiler_main(char **argv) {
    prctl(PR_SET_NAME, "cld-compiler");
    log_init("cld-compiler");
    fcntl(COMPILER_LINK, F_SETFD, FD_CLOEXEC); // PoCL runs a linker.
    give_way();
    struct device device = {.building = PTHREAD_MUTEX_INITIALIZER};
    snprintf(device.scratch.path, sizeof device.scratch.path, "/proc/self/fd/%d", COMPILER_FOLDER);
    setenv("POCL_CACHE_DIR", device.scratch.path, true);
    setenv("POCL_MAX_PTHREAD_COUNT", "1", true); // It runs no kernel.
    pthread_t watcher;
    if (!pthread_create(&watcher, NULL, exit_with_worker, NULL) &&
        opencl_find_device(strtoul(argv[2], NULL, 10), strtoul(argv[3], NULL, 10), &device.id))
        device.context = clCreateContext(NULL, 1, &device.id, NULL, NULL, NULL);
    if (!device.context) {
        log_error("cannot open the device");
        _exit(EXIT_FAILURE);
    }
    device.facts.description = opencl_describe(&device.arena, device.id);
    device.is_pocl = pocl_adopt(device.facts.description);
    serve(&device);
    _exit(EXIT_SUCCESS);
}
