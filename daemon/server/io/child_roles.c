#include "daemon/server/io/child_roles.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "daemon/base/log.h"

#define PROBE_FLAG "--internal-probe"
#define WORKER_FLAG "--internal-worker"
#define FEED_FLAG "--internal-feed"
#define GATEWAY_FLAG "--internal-gateway"

enum child_argument {
    ARGUMENT_ROLE = 1,
    ARGUMENT_DEVICE,
    ARGUMENT_ICD_FILE,
    ARGUMENT_CACHE_DIR,
    ARGUMENT_CACHE_BYTES,
    ARGUMENT_DEVICE_MEMORY,
    ARGUMENT_HOST_SHARERS,
    ARGUMENT_KEEP_WARM,
    ARGUMENT_WEIGHTS_TO_DISK,
    ARGUMENT_SLICE,
    ARGUMENT_HANG,
    ARGUMENT_JOB_TIME,
    ARGUMENT_MATMUL,
    ARGUMENT_KERNELS,
    ARGUMENT_INTERPRETER,
    ARGUMENT_BUSY_WAIT,
    ARGUMENT_PRIVACY,
    ARGUMENT_TRUSTED,
    ARGUMENT_COUNT,
};

// The child's side

static uint64_t number(const char *text) { return strtoull(text, NULL, 10); }

// The child is to die with the server. If the server has died already, the link is closed, and the
// child ends when it reads from it.
static void become_child(const char *name) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, name);
    log_init(name);
    fcntl(CHILD_LINK, F_SETFD, FD_CLOEXEC); // Drivers run linkers, which must not inherit it.
}

enum child_role child_enter(int argc, char **argv, struct worker_settings *settings) {
    if (argc == ARGUMENT_ROLE + 1 && strcmp(argv[ARGUMENT_ROLE], PROBE_FLAG) == 0) {
        become_child("cld-probe");
        return ROLE_PROBE;
    }
    if (argc == ARGUMENT_ROLE + 2 && strcmp(argv[ARGUMENT_ROLE], FEED_FLAG) == 0) {
        become_child("cld-feed");
        return ROLE_FEED;
    }
    if (argc == ARGUMENT_ROLE + 1 && strcmp(argv[ARGUMENT_ROLE], GATEWAY_FLAG) == 0) {
        become_child("cld-gateway");
        return ROLE_GATEWAY;
    }
    if (argc != ARGUMENT_COUNT || strcmp(argv[ARGUMENT_ROLE], WORKER_FLAG) != 0) return ROLE_SERVER;
    become_child(number(argv[ARGUMENT_PRIVACY]) ? "cld-private" : "cld-worker");
    *settings = (struct worker_settings){
        .device_identity = argv[ARGUMENT_DEVICE],
        .icd_file = argv[ARGUMENT_ICD_FILE],
        .cache_dir = argv[ARGUMENT_CACHE_DIR],
        .cache_bytes = number(argv[ARGUMENT_CACHE_BYTES]),
        .device_memory = number(argv[ARGUMENT_DEVICE_MEMORY]),
        .host_sharers = (uint32_t)number(argv[ARGUMENT_HOST_SHARERS]),
        .keep_warm_us = number(argv[ARGUMENT_KEEP_WARM]),
        .weights_to_disk_us = number(argv[ARGUMENT_WEIGHTS_TO_DISK]),
        .slice_us = number(argv[ARGUMENT_SLICE]),
        .hang_us = number(argv[ARGUMENT_HANG]),
        .job_time_us = number(argv[ARGUMENT_JOB_TIME]),
        .matmul = (int32_t)number(argv[ARGUMENT_MATMUL]),
        .kernels = (int32_t)number(argv[ARGUMENT_KERNELS]),
        .interpreter = (int32_t)number(argv[ARGUMENT_INTERPRETER]),
        .busy_wait_us = (int32_t)number(argv[ARGUMENT_BUSY_WAIT]),
        .privacy = (int32_t)number(argv[ARGUMENT_PRIVACY]),
        .trusted = number(argv[ARGUMENT_TRUSTED]),
    };
    return ROLE_WORKER;
}

// The server's side

static struct command_line self_command(struct arena *arena, char *flag) {
    char **argv = ARENA_NEW(arena, char *, ARGUMENT_COUNT + 1);
    argv[0] = program_invocation_name;
    argv[ARGUMENT_ROLE] = flag;
    // /proc/self/exe is still the running program after an upgrade has replaced its file.
    return (struct command_line){"/proc/self/exe", argv};
}

struct command_line probe_command(struct arena *arena) {
    return self_command(arena, PROBE_FLAG);
}

struct command_line gateway_command(struct arena *arena) {
    return self_command(arena, GATEWAY_FLAG);
}

struct command_line feed_command(struct arena *arena, const char *address) {
    struct command_line command = self_command(arena, FEED_FLAG);
    command.argv[ARGUMENT_ROLE + 1] = (char *)address;
    return command;
}

struct command_line worker_command(struct arena *arena, const struct worker_settings *settings) {
    struct command_line command = self_command(arena, WORKER_FLAG);
    char **argv = command.argv;
    argv[ARGUMENT_DEVICE] = arena_format(arena, "%s", settings->device_identity);
    argv[ARGUMENT_ICD_FILE] = arena_format(arena, "%s", settings->icd_file);
    argv[ARGUMENT_CACHE_DIR] = arena_format(arena, "%s", settings->cache_dir);
    argv[ARGUMENT_CACHE_BYTES] = arena_format(arena, "%" PRIu64, settings->cache_bytes);
    argv[ARGUMENT_DEVICE_MEMORY] = arena_format(arena, "%" PRIu64, settings->device_memory);
    argv[ARGUMENT_HOST_SHARERS] = arena_format(arena, "%" PRIu32, settings->host_sharers);
    argv[ARGUMENT_KEEP_WARM] = arena_format(arena, "%" PRIu64, settings->keep_warm_us);
    argv[ARGUMENT_WEIGHTS_TO_DISK] = arena_format(arena, "%" PRIu64, settings->weights_to_disk_us);
    argv[ARGUMENT_SLICE] = arena_format(arena, "%" PRIu64, settings->slice_us);
    argv[ARGUMENT_HANG] = arena_format(arena, "%" PRIu64, settings->hang_us);
    argv[ARGUMENT_JOB_TIME] = arena_format(arena, "%" PRIu64, settings->job_time_us);
    argv[ARGUMENT_MATMUL] = arena_format(arena, "%" PRId32, settings->matmul);
    argv[ARGUMENT_KERNELS] = arena_format(arena, "%" PRId32, settings->kernels);
    argv[ARGUMENT_INTERPRETER] = arena_format(arena, "%" PRId32, settings->interpreter);
    argv[ARGUMENT_BUSY_WAIT] = arena_format(arena, "%" PRId32, settings->busy_wait_us);
    argv[ARGUMENT_PRIVACY] = arena_format(arena, "%" PRId32, settings->privacy);
    argv[ARGUMENT_TRUSTED] = arena_format(arena, "%d", settings->trusted);
    return command;
}
