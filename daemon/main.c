// One executable is all of the daemon's processes. It starts as the server, which runs it again as
// the probe, the workers, the feed and the gateway. A worker runs it again as a compiler.
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/device/device.h"
#include "daemon/feed/feed.h"
#include "daemon/gateway/gateway.h"
#include "daemon/gateway/tls_context.h"
#include "daemon/server/config/config_reader.h"
#include "daemon/server/io/child_roles.h"
#include "daemon/server/io/gateway_link.h"
#include "daemon/server/server.h"
#include "daemon/worker/worker.h"

#define SYSTEM_CONFIG "/etc/cld/cld.ini"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: cld [--socket PATH] [--cache-dir DIR] [--config FILE] [--check-config]\n"
    "\n"
    "Shares this machine's OpenCL devices among its processes. Runs in the foreground until\n"
    "SIGTERM or SIGINT. SIGHUP reloads quotas, weights and credentials.\n"
    "\n"
    "  --socket PATH    where clients connect\n"
    "                   ($CLD_SOCKET, else $XDG_RUNTIME_DIR/cld/cld.sock, else /run/cld/cld.sock)\n"
    "  --cache-dir DIR  where compiled kernels are kept ($XDG_CACHE_HOME/cld, else ~/.cache/cld)\n"
    "  --config FILE    an INI file of settings\n"
    "  --check-config   only check that file, or else " SYSTEM_CONFIG "\n"
    "  --help           show this text\n"
    "  --version        show the release\n";

static _Noreturn void exit_misused(void) {
    fputs("Try `cld --help`.\n", stderr);
    exit(EXIT_USAGE);
}

static struct config_flags read_flags(int argc, char **argv, bool *only_checks) {
    static const struct option options[] = {
        {"socket", required_argument, NULL, 's'},
        {"cache-dir", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"check-config", no_argument, NULL, 'k'},
        {0},
    };
    struct config_flags flags = {0};
    for (int option, index = 0; (option = getopt_long(argc, argv, "h", options, &index)) != -1;) {
        switch (option) {
        case 's': flags.socket = optarg; break;
        case 'd': flags.cache_dir = optarg; break;
        case 'c': flags.file = optarg; break;
        case 'k': *only_checks = true; continue;
        case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
        case 'V': puts("cld " CLD_RELEASE); exit(EXIT_SUCCESS);
        default: exit_misused();
        }
        if (*optarg) continue;
        log_error("--%s is empty", options[index].name);
        exit_misused();
    }
    if (optind == argc) return flags;
    log_error("unexpected argument \"%s\"", argv[optind]);
    exit_misused();
}

static bool check_gateway(const struct config *config, struct error *error) {
    if (!config->cld.listen) return true;
    Cld__GatewaySetup setup = gateway_setup_of(&config->cld);
    return gateway_check_settings(config, error) && tls_check_files(&setup, error);
}

static int serve(int argc, char **argv) {
    log_init("cld");
    bool only_checks = false;
    struct config_flags flags = read_flags(argc, argv, &only_checks);
    if (only_checks && !flags.file) flags.file = SYSTEM_CONFIG;
    struct config config;
    struct error error = {0};
    int status = EXIT_FAILURE;
    if (!config_init(&config, &flags, &error) || !check_gateway(&config, &error))
        log_error("%s", error.message);
    else if (!only_checks) status = server_main(&config);
    else status = printf("%s is valid\n", flags.file) < 0;
    config_deinit(&config);
    return status;
}

int main(int argc, char **argv) {
    if (is_compiler_command(argc, argv)) compiler_main(argv);
    struct worker_settings settings;
    switch (child_enter(argc, argv, &settings)) {
    case ROLE_PROBE: return probe_main(CHILD_LINK);
    case ROLE_WORKER: return worker_main(CHILD_LINK, &settings);
    case ROLE_FEED: return feed_main(CHILD_LINK, argv[argc - 1]);
    case ROLE_GATEWAY: return gateway_main(CHILD_LINK);
    default: return serve(argc, argv);
    }
}
