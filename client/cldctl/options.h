// The command line.
#pragma once

#include <stdbool.h>

#include "cld.h"

// The options that a command can take, beyond those that every command does.
enum {
    TAKES_MODEL = 1 << 0,
    TAKES_INPUTS = 1 << 1,
    TAKES_OUTPUTS = 1 << 2,
    TAKES_SHAPES = 1 << 3,
    TAKES_LOAD = 1 << 4, // The load that a benchmark makes: --clients and --resident.
    TAKES_SECTIONS = 1 << 5,
    TAKES_JSON = 1 << 6,
    TAKES_NAME = 1 << 7, // A name as the command's operand.
    // The command publishes the model under --name, instead of opening a model by that name.
    TAKES_ACCESS = 1 << 8,
    TAKES_SECONDS = 1 << 9,
    TAKES_COUNT = 1 << 10,
    TAKES_LISTEN = 1 << 11,
    TAKES_CHECKS = 1 << 12,
    TAKES_ALL = 1 << 13,
    TAKES_KERNEL = 1 << 14, // A file and a kernel's name as operands, and the options of a launch.
};

struct options;

struct command {
    const char *name, *summary;
    unsigned takes;
    bool (*run)(cld_client *client, const struct options *options);
};

// The values of an option that can be repeated.
struct words {
    const char **items;
    size_t count;
};

struct options {
    const struct command *command;
    const char *model, *name, *owner, *listen, *cache_dir, *after_pass;
    struct words inputs, outputs, shapes;
    struct {
        const char *file, *name, *build_options, *global, *local, *offset;
        struct words defines, headers, arguments;
    } kernel;
    cld_connect_options connect;
    cld_load_options load;
    cld_job_options job;
    cld_filler *fillers;
    int32_t access;
    size_t clients, count; // A `count` of 0 means no end.
    double seconds;        // 0 for the command's own default.
    uint32_t sections;     // CLD_EXPLAIN_ bits.
    bool all, full, resident, json, help, version;
};

// `commands` ends with a command that has no name. False after printing an error.
bool options_parse(struct options *options, const struct command *commands, int count,
                   char **arguments);
void options_deinit(struct options *options);
// Describes the chosen command, or else all of them.
void options_print_help(const struct options *options, const struct command *commands);
