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
    TAKES_LOAD = 1 << 4, // How hard and how long to work.
    TAKES_SECTIONS = 1 << 5,
    TAKES_JSON = 1 << 6,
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
    const char *model;
    struct words inputs, outputs, shapes;
    cld_connect_options connect;
    cld_load_options load;
    cld_job_options job;
    size_t clients;
    double seconds;
    uint32_t sections; // CLD_EXPLAIN_ bits.
    bool resident, json, help, version;
};

// `commands` ends with one that has no name. False after a complaint.
bool options_parse(struct options *options, const struct command *commands, int count,
                   char **arguments);
void options_deinit(struct options *options);
// Describes the chosen command, or else all of them.
void options_print_help(const struct options *options, const struct command *commands);
