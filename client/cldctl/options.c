#include "client/cldctl/options.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/print.h"

enum { MAX_CLIENTS = 1024, MAX_WEIGHT = 1000, MAX_SECONDS = 86400, HELP_COLUMN = 34 };

enum option_id {
    OPTION_NAME,
    OPTION_OWNER,
    OPTION_ACCESS,
    OPTION_INPUT,
    OPTION_OUTPUT,
    OPTION_SHAPE,
    OPTION_CLIENTS,
    OPTION_SECONDS,
    OPTION_REPEATS,
    OPTION_LISTEN,
    OPTION_CACHE_DIR,
    OPTION_FULL,
    OPTION_RESIDENT,
    OPTION_GRAPH,
    OPTION_AFTER,
    OPTION_PLAN,
    OPTION_KERNELS,
    OPTION_GLOBAL,
    OPTION_LOCAL,
    OPTION_OFFSET,
    OPTION_ARGUMENT,
    OPTION_DEFINE,
    OPTION_HEADER,
    OPTION_BUILD_OPTIONS,
    OPTION_ALL,
    OPTION_JSON,
    OPTION_PRECISION,
    OPTION_MATMUL,
    OPTION_DETERMINISTIC,
    OPTION_BATCHING,
    OPTION_PAD,
    OPTION_FILL,
    OPTION_DEVICES,
    OPTION_PRIORITY,
    OPTION_DEADLINE,
    OPTION_WEIGHT,
    OPTION_LABEL,
    OPTION_DEVICE,
    OPTION_SOCKET,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
};

// Where `value` lists choices, their order is that of cld.h's numbers.
static const struct {
    const char *name, *value, *help;
    unsigned needs;
} table[OPTION_COUNT] = {
    [OPTION_NAME] = {"name", "NAME", "the model's name in the daemon", TAKES_MODEL},
    [OPTION_OWNER] = {"owner", "USER|tenant:NAME",
                      "whose name it is (yours, else an administrator's)",
                      TAKES_MODEL | TAKES_NAME},
    [OPTION_ACCESS] = {"access", "private|read", "whether other users may run it (read)",
                       TAKES_ACCESS},
    [OPTION_INPUT] = {"input", "NAME=FILE.npy", "an input of the model", TAKES_INPUTS},
    [OPTION_OUTPUT] = {"output", "NAME=FILE.npy", "where to save an output", TAKES_OUTPUTS},
    [OPTION_SHAPE] = {"shape", "NAME=1,32", "the shape of an input that has no file", TAKES_SHAPES},
    [OPTION_CLIENTS] = {"clients", "N", "processes that run at once (1)", TAKES_LOAD},
    [OPTION_SECONDS] = {"seconds", "S", "how long to measure (bench 3, top 1)", TAKES_SECONDS},
    [OPTION_REPEATS] = {"count", "N", "stop after this many", TAKES_COUNT},
    [OPTION_LISTEN] = {"listen", "ADDRESS:PORT", "serve them by HTTP instead", TAKES_LISTEN},
    [OPTION_CACHE_DIR] = {"cache-dir", "DIR", "the one that the daemon is given", TAKES_CHECKS},
    [OPTION_FULL] = {"full", NULL, "check and time each device, for a report", TAKES_CHECKS},
    [OPTION_RESIDENT] = {"resident", NULL, "keep inputs and outputs on the device", TAKES_LOAD},
    [OPTION_GRAPH] = {"graph", NULL, "show the graph of primitives", TAKES_SECTIONS},
    [OPTION_AFTER] = {"after", "PASS",
                      "show the graph after a compiler pass; a wrong name lists them",
                      TAKES_SECTIONS},
    [OPTION_PLAN] = {"plan", NULL, "show the launches, their memory, and batching", TAKES_SECTIONS},
    [OPTION_KERNELS] = {"kernels", NULL, "show the OpenCL source", TAKES_SECTIONS},
    [OPTION_GLOBAL] = {"global", "N[,N[,N]]", "the range of work-items", TAKES_KERNEL},
    [OPTION_LOCAL] = {"local", "N[,N[,N]]", "the size of a work-group", TAKES_KERNEL},
    [OPTION_OFFSET] = {"offset", "N[,N[,N]]", "the first work-item", TAKES_KERNEL},
    [OPTION_ARGUMENT] =
        {"arg", "KIND:VALUE",
         "in:F.npy, inout:F.npy, out:F.npy:f32:8,8, f32:1.5, local:BYTES or sampler:linear",
         TAKES_KERNEL},
    [OPTION_DEFINE] = {"define", "NAME[=VALUE]", "a macro; also -D", TAKES_KERNEL},
    [OPTION_HEADER] = {"header", "FILE", "a file that the source includes", TAKES_KERNEL},
    [OPTION_BUILD_OPTIONS] = {"build-options", "TEXT", "for the compiler, such as -cl-mad-enable",
                              TAKES_KERNEL},
    [OPTION_ALL] = {"all", NULL, "with limits, image formats and extensions", TAKES_ALL},
    [OPTION_JSON] = {"json", NULL, "print JSON", TAKES_JSON},
    [OPTION_PRECISION] = {"precision", "f32|f16", "for the operands of matrix products (f32)",
                          TAKES_MODEL},
    [OPTION_MATMUL] = {"matmul", "auto|native|clblast", "whose matrix products to use",
                       TAKES_MODEL},
    [OPTION_DETERMINISTIC] = {"deterministic", NULL, "give equal bits for equal inputs",
                              TAKES_MODEL},
    [OPTION_BATCHING] = {"batching", "auto|declared|off", "whether jobs may run as one (auto)",
                         TAKES_MODEL},
    [OPTION_PAD] = {"pad", "DIMENSION", "batch jobs that differ in it, by padding", TAKES_MODEL},
    [OPTION_FILL] = {"fill", "NAME=NUMBER", "what an input is padded with (0)", TAKES_MODEL},
    [OPTION_DEVICES] = {"devices", "SELECTOR,...", "run on all that match; or \"all\"",
                        TAKES_MODEL},
    [OPTION_PRIORITY] = {"priority", "normal|low|high", "of the jobs", TAKES_MODEL},
    [OPTION_DEADLINE] = {"deadline", "SECONDS", "after which a job is given up", TAKES_MODEL},
    [OPTION_WEIGHT] = {"weight", "N", "its share among this user's clients (1)", TAKES_MODEL},
    [OPTION_LABEL] = {"label", "TEXT", "what reports call this client", TAKES_MODEL},
    [OPTION_DEVICE] = {"device", "SELECTOR", "an index, cpu, gpu, a UUID or a part of a name"},
    [OPTION_SOCKET] = {"socket", "PATH", "the daemon's socket ($CLD_SOCKET)"},
    [OPTION_HELP] = {"help", NULL, "describe the command"},
    [OPTION_VERSION] = {"version", NULL, "print the release"},
};

static bool applies(enum option_id id, const struct command *command) {
    if (id == OPTION_OWNER && command && command->takes & TAKES_ACCESS) return false;
    return !table[id].needs || (command && command->takes & table[id].needs);
}

// The choices are numbered from `first`.
static bool parse_choice(enum option_id id, const char *word, int32_t first, int32_t *choice) {
    *choice = first;
    for (const char *rest = table[id].value; *rest; ++*choice) {
        size_t length = strcspn(rest, "|");
        if (strlen(word) == length && memcmp(rest, word, length) == 0) return true;
        rest += length + (rest[length] == '|');
    }
    return complain("--%s takes %s, not \"%s\"", table[id].name, table[id].value, word);
}

static bool parse_count(enum option_id id, const char *word, size_t most, size_t *count) {
    char *end;
    *count = strtoul(word, &end, 10);
    return (!*end && *count >= 1 && *count <= most) ||
           complain("--%s takes a number from 1 to %zu, not \"%s\"", table[id].name, most, word);
}

static bool parse_seconds(enum option_id id, const char *word, double *seconds) {
    char *end;
    *seconds = strtod(word, &end);
    return (!*end && *seconds > 0 && *seconds <= MAX_SECONDS) ||
           complain("--%s takes a number above 0 and up to %d, not \"%s\"", table[id].name,
                    MAX_SECONDS, word);
}

static bool parse_filler(const char *word, cld_filler *filler) {
    const char *sign = strrchr(word, '=');
    char *end = NULL;
    filler->input = or_die(strndup(word, sign ? (size_t)(sign - word) : 0));
    if (sign) filler->value = strtod(sign + 1, &end);
    return (sign && end > sign + 1 && !*end) ||
           complain("--fill takes NAME=NUMBER, not \"%s\"", word);
}

static void add_word(struct words *words, const char *word) {
    words->items = or_die(reallocarray(words->items, words->count + 1, sizeof *words->items));
    words->items[words->count++] = word;
}

static bool apply(struct options *options, enum option_id id, const char *word) {
    bool good = true;
    size_t count;
    double seconds;
    int32_t choice;
    switch (id) {
    case OPTION_NAME: options->name = word; break;
    case OPTION_OWNER: options->owner = word; break;
    case OPTION_ACCESS: return parse_choice(id, word, CLD_ACCESS_PRIVATE, &options->access);
    case OPTION_REPEATS: return parse_count(id, word, INT32_MAX, &options->count);
    case OPTION_LISTEN: options->listen = word; break;
    case OPTION_CACHE_DIR: options->cache_dir = word; break;
    case OPTION_DETERMINISTIC: options->load.deterministic = true; break;
    case OPTION_BATCHING:
        good = parse_choice(id, word, CLD_BATCHING_AUTO, &choice);
        options->load.batching = choice;
        break;
    case OPTION_PAD: options->load.padded_dimension = word; break;
    case OPTION_FILL: return parse_filler(word, &options->fillers[options->load.filler_count++]);
    case OPTION_DEVICES: options->load.devices = word; break;
    case OPTION_DEADLINE:
        good = parse_seconds(id, word, &seconds);
        options->job.deadline_us = good ? (uint64_t)ceil(seconds * 1e6) : 0;
        break;
    case OPTION_WEIGHT:
        good = parse_count(id, word, MAX_WEIGHT, &count);
        options->connect.weight = count;
        break;
    case OPTION_LABEL: options->connect.label = word; break;
    case OPTION_INPUT: add_word(&options->inputs, word); break;
    case OPTION_OUTPUT: add_word(&options->outputs, word); break;
    case OPTION_SHAPE: add_word(&options->shapes, word); break;
    case OPTION_CLIENTS: return parse_count(id, word, MAX_CLIENTS, &options->clients);
    case OPTION_SECONDS: return parse_seconds(id, word, &options->seconds);
    case OPTION_RESIDENT: options->resident = true; break;
    case OPTION_GRAPH: options->sections |= CLD_EXPLAIN_GRAPH; break;
    case OPTION_AFTER:
        options->sections |= CLD_EXPLAIN_GRAPH;
        options->after_pass = word;
        return *word || complain("--after takes the name of a compiler pass");
    case OPTION_PLAN: options->sections |= CLD_EXPLAIN_PLAN | CLD_EXPLAIN_BATCHING; break;
    case OPTION_KERNELS: options->sections |= CLD_EXPLAIN_KERNELS; break;
    case OPTION_GLOBAL: options->kernel.global = word; break;
    case OPTION_LOCAL: options->kernel.local = word; break;
    case OPTION_OFFSET: options->kernel.offset = word; break;
    case OPTION_ARGUMENT: add_word(&options->kernel.arguments, word); break;
    case OPTION_DEFINE: add_word(&options->kernel.defines, word); break;
    case OPTION_HEADER: add_word(&options->kernel.headers, word); break;
    case OPTION_BUILD_OPTIONS: options->kernel.build_options = word; break;
    case OPTION_FULL: options->full = true; break;
    case OPTION_ALL: options->all = true; break;
    case OPTION_JSON: options->json = true; break;
    case OPTION_PRECISION:
        return parse_choice(id, word, CLD_PRECISION_EXACT, &options->load.precision);
    case OPTION_MATMUL: return parse_choice(id, word, CLD_MATMUL_AUTO, &options->load.matmul);
    case OPTION_PRIORITY:
        return parse_choice(id, word, CLD_PRIORITY_NORMAL, &options->job.priority);
    case OPTION_DEVICE:
        options->connect.device = word;
        options->connect.require_device = true;
        break;
    case OPTION_SOCKET: options->connect.socket = word; break;
    case OPTION_HELP: options->help = true; break;
    case OPTION_VERSION: options->version = true; break;
    case OPTION_COUNT: break;
    }
    return good;
}

static bool take_word(struct options *options, const struct command *commands, const char *word) {
    if (!options->command) {
        while (commands->name && strcmp(commands->name, word) != 0) commands++;
        options->command = commands->name ? commands : NULL;
        return options->command || complain("there is no command \"%s\"; see cldctl --help", word);
    }
    const char **operand = options->command->takes & TAKES_NAME ? &options->name : &options->model;
    if (options->command->takes & TAKES_KERNEL)
        operand = options->kernel.file ? &options->kernel.name : &options->kernel.file;
    if (*operand || !(options->command->takes & (TAKES_MODEL | TAKES_NAME | TAKES_KERNEL)))
        return complain("%s does not expect \"%s\"", options->command->name, word);
    *operand = word;
    return true;
}

static bool check_model(const struct options *options, const bool given[OPTION_COUNT]) {
    const char *command = options->command->name;
    if (options->command->takes & TAKES_ACCESS)
        return (options->model && options->name) ||
               complain("%s needs a model, as an ONNX file, and a --name", command);
    if (!options->model == !options->name)
        return complain("%s needs a model: either an ONNX file or a --name", command);
    if (options->owner && !options->name) return complain("--owner goes with a --name, not a file");
    for (enum option_id id = OPTION_PRECISION; options->name && id <= OPTION_DEVICES; id++)
        if (given[id])
            return complain("--%s was settled when \"%s\" was loaded", table[id].name,
                            options->name);
    return true;
}

static bool check(const struct options *options, const bool given[OPTION_COUNT]) {
    const struct command *command = options->command;
    if (options->help || options->version) return true;
    if (!command) return complain("a command is needed; see cldctl --help");
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (given[id] && !applies(id, command))
            return complain("%s does not take --%s", command->name, table[id].name);
    if (command->takes & TAKES_NAME && !options->name)
        return complain("%s needs a name", command->name);
    if (command->takes & TAKES_KERNEL && !options->kernel.file)
        return complain("%s needs a file of OpenCL C", command->name);
    if (command->takes & TAKES_KERNEL && !options->kernel.name != !options->kernel.global)
        return complain("to run a kernel, give its name and --global");
    return !(command->takes & TAKES_MODEL) || check_model(options, given);
}

bool options_parse(struct options *options, const struct command *commands, int count,
                   char **arguments) {
    *options = (struct options){.connect.size = sizeof options->connect,
                                .load.size = sizeof options->load,
                                .job.size = sizeof options->job,
                                .fillers = allocate((size_t)count, sizeof(cld_filler)),
                                .access = CLD_ACCESS_READ,
                                .clients = 1};
    options->load.fillers = options->fillers;
    // getopt_long returns characters too, so the values of long options start above them.
    enum { FIRST_VALUE = 256, PLAIN_WORD = 1 };
    struct option known[OPTION_COUNT + 1] = {0};
    for (int id = 0; id < OPTION_COUNT; id++)
        known[id] =
            (struct option){table[id].name, table[id].value ? required_argument : no_argument,
                            .val = FIRST_VALUE + id};

    bool given[OPTION_COUNT] = {0};
    for (int found; (found = getopt_long(count, arguments, "-:hD:", known, NULL)) != -1;) {
        if (found == ':') return complain("%s needs a value", arguments[optind - 1]);
        if (found == '?')
            return complain("there is no option %s; see cldctl --help", arguments[optind - 1]);
        if (found == PLAIN_WORD) {
            if (!take_word(options, commands, optarg)) return false;
            continue;
        }
        enum option_id id = found == 'h'   ? OPTION_HELP
                            : found == 'D' ? OPTION_DEFINE
                                           : (enum option_id)(found - FIRST_VALUE);
        given[id] = true;
        if (!apply(options, id, optarg)) return false;
    }
    for (; optind < count; optind++)
        if (!take_word(options, commands, arguments[optind])) return false;
    options->connect.own_kernels = options->kernel.file != NULL;
    return check(options, given);
}

void options_deinit(struct options *options) {
    free(options->inputs.items);
    free(options->outputs.items);
    free(options->shapes.items);
    free(options->kernel.arguments.items);
    free(options->kernel.defines.items);
    free(options->kernel.headers.items);
    for (size_t i = 0; i < options->load.filler_count; i++) free((char *)options->fillers[i].input);
    free(options->fillers);
}

static const char *operand_of(const struct command *command) {
    return command->takes & TAKES_MODEL    ? " MODEL.onnx"
           : command->takes & TAKES_KERNEL ? " FILE.cl [NAME]"
           : command->takes & TAKES_NAME   ? " NAME"
                                           : "";
}

void options_print_help(const struct options *options, const struct command *commands) {
    const struct command *command = options->command;
    if (command) {
        printf("Usage: cldctl %s%s [OPTIONS]\n\n%s\n", command->name, operand_of(command),
               command->summary);
    } else {
        puts("Usage: cldctl COMMAND [OPTIONS]\n\nCommands (each has its own --help):");
        for (; commands->name; commands++) {
            int width = printf("  %s%s", commands->name, operand_of(commands));
            printf("%*s%s\n", HELP_COLUMN - width, "", commands->summary);
        }
    }
    puts("\nOptions:");
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        if (!applies(id, command)) continue;
        int width = printf("  --%s %s", table[id].name, table[id].value ? table[id].value : "");
        printf("%*s%s\n", HELP_COLUMN - width, "", table[id].help);
    }
}
