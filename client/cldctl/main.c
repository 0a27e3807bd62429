// cldctl: the daemon's command-line client.
#include <stdlib.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"

enum { EXIT_USAGE = 2 };

static const struct command commands[] = {
    {"devices", "List the daemon's devices", TAKES_JSON | TAKES_ALL, command_devices},
    {"status", "Show the daemon's workers and clients", TAKES_JSON, command_status},
    {"inspect", "Show a model's inputs and outputs, and whether it can run",
     TAKES_MODEL | TAKES_JSON, command_inspect},
    {"run", "Run a model once", TAKES_MODEL | TAKES_INPUTS | TAKES_OUTPUTS, command_run},
    {"bench", "Time a model, as its clients see it",
     TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_LOAD | TAKES_SECONDS | TAKES_JSON,
     command_bench},
    {"profile", "Time each kernel of a model; --json gives a trace for Perfetto",
     TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_JSON, command_profile},
    {"explain", "Show what a model is compiled to",
     TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_SECTIONS, command_explain},
    {"kernel", "Run a kernel of OpenCL C or, with no NAME, list the kernels", TAKES_KERNEL,
     command_kernel},
    {"load", "Keep a model loaded and warm, under a --name",
     TAKES_MODEL | TAKES_INPUTS | TAKES_SHAPES | TAKES_ACCESS, command_load},
    {"unload", "Free a name", TAKES_NAME, command_unload},
    {"list", "List the named models and tensors", TAKES_JSON, command_list},
    {"quotas", "Show what users and tenants may have, and have", TAKES_JSON, command_quotas},
    {"top", "Watch each client's device time, memory and queue",
     TAKES_SECONDS | TAKES_COUNT | TAKES_JSON, command_top},
    {"events", "Follow the daemon's events, as lines of JSON", TAKES_COUNT, command_events},
    {"metrics", "Print metrics for Prometheus", TAKES_LISTEN, command_metrics},
    {"doctor", "Explain why there is no connection or no device", TAKES_CHECKS, command_doctor},
    {0},
};

static bool execute(const struct options *options) {
    cld_client *client = cld_connect(&options->connect);
    if (*cld_client_warning(client)) complain("warning: %s", cld_client_warning(client));
    bool can_run = cld_client_status(client) == CLD_OK || options->command->run == command_doctor;
    bool succeeded =
        can_run ? options->command->run(client, options) : complain("%s", cld_client_error(client));
    cld_client_free(client);
    return succeeded;
}

int main(int count, char **arguments) {
    // The processes of a benchmark share standard error, and must not mix their lines.
    setlinebuf(stderr);
    struct options options;
    int status = EXIT_SUCCESS;
    if (!options_parse(&options, commands, count, arguments)) status = EXIT_USAGE;
    else if (options.help) options_print_help(&options, commands);
    else if (options.version) printf("cldctl %s\n", cld_version());
    else if (!execute(&options)) status = EXIT_FAILURE;
    options_deinit(&options);
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    complain("cannot write to standard output: %m");
    return EXIT_FAILURE;
}
