// A loaded model, with the inputs that the command line gives it.
#pragma once

#include "client/cldctl/npy.h"
#include "client/cldctl/options.h"

typedef const cld_port *port_getter(const cld_program *program, size_t index);

struct model {
    cld_program *program;
    size_t input_count;
    struct array *arrays; // One for each input. An input that is left out has no type.
    cld_binding *bindings;
    cld_bindings inputs;
};

// Loads the model from its file or, if no file is given, opens it by its name.
cld_program *model_open(cld_client *client, const struct options *options);

// A command that takes --shape gets made-up data for the inputs that have no file. The model needs
// model_deinit even after a failure.
bool model_init(struct model *model, cld_client *client, const struct options *options);
void model_deinit(struct model *model);

// Waits for a job, and complains if it fails.
bool model_await(cld_job *job);

// Splits NAME=VALUE where the longest name of a port ends, as both sides may contain "=". If there
// is only one port, the value alone will do. Returns the value, or NULL after printing an error.
const char *model_split(const cld_program *program, port_getter *port_at, const char *word,
                        size_t *index);
